"""The tables in Markdown and in LaTeX."""

import itertools
import shutil
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from support.reports import fake_run, fake_seeds, report, table


def written(suffix, name="scores"):
    return Path(f"figures/{name}.{suffix}").read_text(encoding="utf-8")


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


def test_the_main_table_has_the_summarys_iqm_and_a_column_for_each_baseline_with_the_best_in_bold():
    for script, scores in {"dqn_atari": [1, 2, 3], "dqn_pro_atari": [4, 5, 6], "mine": [0, 2, 4]}.items():
        fake_seeds(scores, script)
    report()
    pro, chance = table("summary").iloc[1], table("improvement").set_index(["method", "over"]).loc["DQNPro", "DQN"]
    intervals = f"[{pro.iqm_low:.2f}, {pro.iqm_high:.2f}]", f"[{chance.probability_low:.2f}, 1.00]"
    lines = written("md", "summary").splitlines()
    assert lines[0] == "Human-normalised final score on 1 game." and lines[2] == r"| method | IQM | P(\> DQN) |"
    assert lines[5] == "| DQNPro | **5.00** {} | **1.00** {} |".format(*intervals)
    assert "**" not in lines[4] + lines[6] and "| 0.50 [" in lines[6]
    assert r"{DQNPro} & $\mathbf{5.00}$ {\scriptsize $" + intervals[0] in written("tex", "summary")
    report("runs", "--baseline", "DQN", "DQNPro")
    assert r"| IQM | P(\> DQN) | P(\> DQNPro) |" in written("md", "summary")


def test_the_variants_of_a_baseline_share_a_column_and_a_task_without_a_scale_has_no_iqm():
    for script, period in itertools.product(("dqn_atari", "mine"), (100, 500)):
        fake_run(script, "Pooyan", target_network_frequency=period)
    report()
    assert r"| method | P(\> its DQN) |" in written("md", "summary")


def test_the_best_is_bold_only_within_its_protocol():
    fake_run(game="Pooyan", scores=[1])
    fake_run("dqn_pro_atari", "Pooyan", scores=[2])
    fake_run("mine", "Pooyan", scores=[3], sticky_actions=0.0)
    report()
    assert "| 1.00 (n=1) | **2.00** (n=1) | 3.00 (n=1) |" in written("md")


def grid(places, games=("Pooyan",), **flags):
    for game, (lam, period) in itertools.product(games, places):
        scores = [lam + period + x for x in (-1, 0, 1)]
        fake_seeds(scores, "mine", game, lam=lam, target_network_frequency=period, **flags)


def test_a_grid_over_two_flags_has_a_two_way_table_and_a_heat_map():
    grid(set(itertools.product((2, 10, 30), (50, 200))) - {(2, 50)})
    fake_seeds([None], "mine", "Pooyan", first_seed=3, lam=30, target_network_frequency=50)
    figure = report().figures["ablation"]()
    assert written("md", "ablation").splitlines()[2:7] == [
        "| mine | T=50 | T=200 |",
        "| --- | --- | --- |",
        "| lam=2 |  | 202 [200, 204] |",
        "| lam=10 | 60 [58, 62] | 210 [208, 212] |",
        "| lam=30 | none (1 diverged) | **230** [228, 232] |",
    ]
    cell = table("ablation").set_index(["row", "column"]).loc["lam=10", "T=50"]
    assert [cell.score, cell.score_high, cell.runs] == approx([60, 60 + 2.91999 / 3**0.5, 3])
    assert figure.axes[0].images[0].get_array().tolist() == [[None, 202], [60, 210], [None, 230]]


def test_an_ablation_has_the_iqm_of_several_games_and_a_table_for_each_value_of_a_third_flag():
    for loss in ("huber", "mse"):
        grid(itertools.product((1, 2, 3), (10, 20, 30)), ["Freeway", "Enduro"], loss=loss)
    assert {"ablation", "ablation_2"} <= report().figures.keys()
    cells = table("ablation")
    assert cells.method.unique().tolist() == ["mine loss=huber", "mine loss=mse"]
    assert cells.measure[0] == "IQM of human-normalised final score on 2 games" and cells.score[0] == approx(11)


def test_two_flags_that_vary_one_at_a_time_are_no_grid():
    grid([(1, 10), (2, 10), (1, 20)])
    assert "ablation" not in report().figures and not list(Path("figures").glob("ablation*"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_latex_compiles_every_table_whatever_the_names():
    grid(itertools.product((1, 2), (10, 20)), ["Freeway"])
    fake_seeds([-1, None])
    greek = "".join(chr(x) for x in [*range(0x391, 0x3AA), *range(0x3B1, 0x3CA)] if x != 0x3A2)
    result = report("runs", "--rename", "mine", greek + "ϵϕµ", "DQN", '[*] &%$#_{}\\~^<>|--"∞±', "lam", "λ")
    tables = "\n\n".join(rf"\input{{figures/{name}}}" for name in ("summary", "scores", "ablation"))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(start + tables + r"\end{document}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True, stdin=subprocess.DEVNULL)
    assert log.returncode == 0 and b"Missing character" not in Path("paper.log").read_bytes(), log.stdout
    assert "XeLaTeX" not in result.err
