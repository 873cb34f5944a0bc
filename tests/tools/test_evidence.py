"""The manual's tables come from the stored studies."""

import re
from pathlib import Path

import evidence
import pytest
import study_tables
from dopamine_table import beside_dopamine

from dqnpro.report.figures import drawings
from support.reports import ROOT, append, fake_run, fake_seeds, report, searched, write_dopamine, write_search


def test_one_command_gives_every_picture_and_table_of_results_on_the_evidence_page(monkeypatch, capsys):
    def touch(names, out, *_):  # drawing takes most of the time, and the report's tests cover it
        for name in names:
            (out / f"{name}.png").touch()

    monkeypatch.setattr(evidence, "FIGURES", Path())
    monkeypatch.setattr(drawings, "save_all", touch)
    write_dopamine("BankHeist", rainbow=20)
    evidence.main(dopamine=Path())
    page, printed = (ROOT / "docs/learning.md").read_text(), capsys.readouterr().out
    assert {path.name for path in Path().glob("*.png")} == set(re.findall(r"figures/([\w.]+)", page))
    results = re.findall(r"(?:^\|.*\n)+", re.sub("## How to read.*?## Pong", "", page, flags=re.S), re.MULTILINE)
    assert results and [table for table in results if table not in printed] == []
    pages = page + (ROOT / "docs/four-rooms.md").read_text()
    assert [table for table in re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE) if table not in pages] == []


def test_a_folder_that_holds_no_whole_study_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        evidence.main(ROOT / "docs/data/four-rooms-long")
    assert "with all four methods" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("scores", "row"),
    [
        (  # The margins are t(2) × 10 / √3 = 16.9, and t(4) × √(200 / 3) = 17.4.
            {("DQN", 5): [-100, -90, -80], ("FR", 5): [0, 10, 20], ("DQN", 6): [99]},
            "| Maze-v0, T = 5 | −90 ± 17 | +100 (+83 to +117) |\n| Maze-v0, T = 6 | 99 |  |",
        ),
        (  # Two seeds give no interval.
            {("DQN", 5): [1, 2], ("FR", 5): [4, 6], ("FR with the pull", 5): [3, 3.4]},
            "| Maze-v0 | 1.50 | +3.50 | +1.70 | −1.80 |",
        ),
        ({("DQN", 5): [1, 2, 3], ("FR", 5): [9, 9, None]}, "| Maze-v0 | 2.00 ± 1.69 | none (1 of 3 diverged) |"),
        ({("FR", 5): [4, 6]}, "| FR |\n|---|---|\n| Maze-v0 | 5.00 |"),
    ],
)
def test_a_studys_table_by_hand(scores, row, capsys):
    fr = {"bootstrap": "online", "kappa": 1.0}
    flags = {"DQN": {}, "FR": fr, "FR with the pull": fr | {"c": 1.0}}
    for (agent, period), seeds in scores.items():
        fake_seeds(seeds, "dqn_gym", "Maze-v0", target_network_frequency=period, **flags[agent])
    fake_seeds([7], "dqn_gym", "Maze-v0", first_seed=9, end="checkpoint.pt", target_network_frequency=5, **fr)
    report("runs", "--out", "data")
    evidence.main(Path("data"))
    assert row in capsys.readouterr().out


def test_a_searchs_table_by_hand():
    scores = {0.01: 0.2, 0.1: 0.9, 1.0: 0.5, 2.0: 0.4, 3.0: None}
    write_search(searched("pro", [({"c": c}, score) for c, score in scores.items()], chosen=1))
    report("runs", "--out", "data")
    assert study_tables.trials(Path("data")).endswith("| DQNPro | c=0.1 | 0.90 | 0.50 | 0.40 | 0.20 | 0.00 |")


def test_the_table_of_single_runs_leaves_out_what_came_before_learning():
    folder = fake_run("dqn_gym", "Maze-v0", scores=[7], learning_starts=500)
    early, late = {"global_step": 400, "q_bias": 9}, [{"global_step": 100 * x, "q_bias": x} for x in (6, 10)]
    append(folder, early, *late, file="diagnostics.jsonl")
    report("runs", "--out", "data")
    assert "| DQN | 7.0 | 1.0 | 0.50 | 8.00 | none |" in study_tables.single_runs(Path("data"))


@pytest.mark.parametrize(("second", "agreeing"), [(880, 1), (882, 2), (1192, 2), (1194, 1)])
def test_the_table_beside_dopamine_by_hand(second, agreeing):
    """Their mean is 1,037.36, an episode counts in the iteration in which it ends, and the third run is too short."""
    for seed, (score, length) in enumerate([(second, 249_000), (1000, 249_000), (1001, 100_000)]):
        Path(f"{seed}/MsPacman").mkdir(parents=True)
        episodes = ["100,200000", f"{300 + 2 * seed},50000", f"{score - 50},1", f"{score + 50},{length}"]
        Path(f"{seed}/MsPacman/monitor.csv").write_text("\n".join(["#{}", "r,l", *episodes]))
    whole, short = beside_dopamine(Path()).splitlines()[2:]
    assert whole.endswith(f"| 500,000 | 200 / 201 | 445–509 | {second:,} / 1,000 | 998–1,084 | {agreeing} of 2 |")
    assert short.endswith("| 350,000 | 202 | 445–509 | 1,001 | 998–1,084 |  |")


def test_the_four_rooms_table_by_hand(capsys):
    returns = {"dql,0.9,0.5,,,": 5 * (0, 0.2), "tn,0.9,0.5,,,10": 5 * (-1, 1), "pro,0.9,0.5,,0.2,10": 10 * (-1,)}
    returns |= {"fr,0.9,0.5,1,,10": (*10 * (0,), 99), "fr,0.9,0.5,1,,20": 5 * (0.5, 0.7)}  # only one has 11 seeds
    rows = [f"{setting},{seed},{x},0" for setting, seeds in returns.items() for seed, x in enumerate(seeds)]
    Path("results.csv").write_text("\n".join(["method,gamma,epsilon,kappa,c,period,seed,return,q_error", *rows]))
    evidence.main(Path())
    _, dql, *_, best_fr, lead = capsys.readouterr().out.strip().splitlines()[-1].strip("| ").split(" | ")
    # With -1.21 and 0.81, DQL's twelve values have a mean of 0.05 and a standard error of 0.131, and t(11) is 2.201.
    assert dql == "0.10 (−0.24 to 0.34)" and best_fr.startswith("0.60 (") and best_fr.endswith("<br>κ = 1, T = 20")
    assert lead == "+0.50 (−0.14 to +0.98)"  # over DQL, paired by seed, and with -2.02 and 2.02
