"""The manual's tables come from the stored studies."""

from pathlib import Path

import evidence
import pandas as pd
import pytest

from support.reports import ROOT, fake_seeds, report


@pytest.mark.parametrize(
    ("study", "page"),
    [("small-period", "learning.md"), ("small-minatar", "learning.md"), ("four-rooms", "four-rooms.md")],
)
def test_the_tables_of_a_study_come_from_its_data(study, page, capsys):
    evidence.main(ROOT / "docs/data" / study)
    assert capsys.readouterr().out.strip() in (ROOT / "docs" / page).read_text()


def test_a_folder_that_holds_no_whole_study_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        evidence.main(ROOT / "docs/data/four-rooms-long")
    assert "with all four methods" in capsys.readouterr().err


def test_the_scores_of_the_quick_check_come_from_its_data():
    scores = pd.read_csv(ROOT / "docs/data/quick-check/runs.csv").pivot(index="method", columns="seed", values="score")
    for method in ("DQNPro", "FR"):
        assert (
            f"| {method} | {' | '.join(f'{x:.0f}' for x in scores.loc[method])} |"
            in (ROOT / "docs/learning.md").read_text()
        )


@pytest.mark.parametrize(
    ("scores", "row"),
    [
        (  # The margins are t(2) × 10 / √3 = 16.9, and t(4) × √(200 / 3) = 17.4.
            {("DQN", 5): [0, 10, 20], ("FR", 5): [-100, -90, -80], ("DQN", 6): [99]},
            "| FR, T = 5 | 3 | −90 ± 17 | −100 (−117 to −83) | 0.50 ± 0.00 |",
        ),
        (  # Two seeds give no interval.
            {("DQN", 5): [1, 2], ("FR", 5): [4, 6], ("FR with the pull", 5): [3, 3.4]},
            "| FR with the pull | 2 | 3.20 | +1.70 | −1.80 | 0.50 |",
        ),
        ({("DQN", 5): [1, 2, 3], ("FR", 5): [9, 9, None]}, "| FR | 3 (1 of 3 diverged) | none | none | none |"),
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


def test_the_four_rooms_table_by_hand(capsys):
    returns = {"dql,0.9,0.5,,,": (0, 0.2), "tn,0.9,0.5,,,10": (-1, 1), "pro,0.9,0.5,,0.2,10": (-1, -1)}
    returns |= {"fr,0.9,0.5,1,,10": (0, 0, 9), "fr,0.9,0.5,1,,20": (0.5, 0.7)}  # only one setting has a third seed
    rows = [f"{setting},{seed},{x},0" for setting, seeds in returns.items() for seed, x in enumerate(seeds)]
    Path("results.csv").write_text("\n".join(["method,gamma,epsilon,kappa,c,period,seed,return,q_error", *rows]))
    evidence.main(Path())
    _, dql, *_, best_fr, lead = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (dql, best_fr) == ("0.10 (0.00 to 0.20)", "0.60 (0.50 to 0.70)<br>κ = 1, T = 20")
    assert lead == "+0.50 (+0.50 to +0.50)"  # over DQL, and paired by seed
