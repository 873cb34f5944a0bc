"""scores.md and scores.tex."""

from pathlib import Path

import pytest

from support.reports import fake_run, fake_seeds, report, table


def written(suffix):
    return Path(f"figures/scores.{suffix}").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("scores", "mean", "sd"),
    [
        ([0.038, 0.039, 0.040], "0.0390", "0.0010"),
        ([14.3, 23.7, 33.1], "23.7", "9.4"),
        ([-1200, -1000, -800], "-1000", "200"),
        ([999.98, 1000, 1000.02], "1000.00", "0.02"),
        ([0.1, 0.1, 0.1], "0.100", "0.000"),
        ([0, 0, 0], "0.0", "0.0"),
    ],
)
def test_scores_have_significant_digits(scores, mean, sd):
    fake_seeds(scores, game="Pooyan")
    report()
    assert f"| Pooyan | {mean} ± {sd} (n=3) |" in written("md")
    assert rf"{{Pooyan}} & ${mean} \pm {sd}$ \\" in written("tex") and "over 3 seeds" in written("tex")


def test_names_stay_text():
    fake_run("=1+1|$\\x$")
    report()
    assert r"{=1+1$|$\$\textbackslash{}x\$}" in written("tex")
    assert r"=1+1\|\$\\x\$" in written("md")
    assert table("summary").method.item() == "'=1+1|$\\x$"


def test_greek_becomes_tex_and_other_letters_get_a_note():
    fake_run()
    assert report("runs", "--rename", "DQN", "Ω").err == "" and r"{$\Omega$}" in written("tex")
    assert "scores.tex holds 们我" in report("runs", "--rename", "DQN", "我们").err


def test_many_methods_are_the_rows_of_the_latex_table():
    for c in range(1, 6):
        fake_run("dqn_pro_atari", scores=[c], c=c)
    report()
    lines = written("tex").splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2:5] == [r"{method} & {Freeway} \\", r"\midrule", r"{DQNPro c=1} & $29.6$ \\"]
