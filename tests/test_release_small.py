"""The two small experiments keep the release's interface, values and stored results."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import four_rooms_fr
import two_state_mdp
from release import assert_interface_remains, released
from support.agents import contents

ROOMS_FLAGS = "--gamma 0.9 --epsilon 0.1 0.95 --kappa 0.5 --c 0.01 --period 7"


@pytest.fixture
def both_rooms(monkeypatch):
    """The release's script and today's, with short runs on the CPU and no figures."""
    scripts = released("four_rooms_fr"), four_rooms_fr
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)  # it would outlast the test
    for script in scripts:
        monkeypatch.setattr(script, "STEPS", 30)
        skip_figures(script, ["draw_against_period", "draw_mazes"], monkeypatch)
    return scripts


def skip_figures(script, names, monkeypatch):
    monkeypatch.setattr(script.Figure, "savefig", lambda *_, **__: None)
    for name in names:
        monkeypatch.setattr(script, name, lambda *_: script.Figure())


@pytest.mark.parametrize("script", [four_rooms_fr, two_state_mdp], ids=lambda script: script.__name__)
def test_the_interface_and_the_defaults_remain(script):
    old = released(script.__name__)
    assert_interface_remains(old, script)
    assert dataclasses.asdict(old.Args()).items() <= dataclasses.asdict(script.Args()).items()


def test_the_papers_grid_and_the_length_of_a_run_remain():
    old = released("four_rooms_fr")
    assert four_rooms_fr.grid(four_rooms_fr.PAPER) == old.grid(old.PAPER)
    assert four_rooms_fr.STEPS == old.STEPS


def test_four_rooms_gives_the_same_files_and_table_bit_for_bit(both_rooms, capsys):
    outputs = []
    for script in both_rooms:
        script.main(f"{ROOMS_FLAGS} --num-seeds 2 --out o".split())
        outputs.append((contents("o"), capsys.readouterr().out))
        Path("o").rename(script.__name__)
    assert len(outputs[0][0]) == 1 + 8 and outputs[0] == outputs[1]


def test_the_releases_results_are_resumed_whole(both_rooms, monkeypatch):
    old, new = both_rooms
    path = Path("o/results.csv")
    old.main(f"{ROOMS_FLAGS} --num-seeds 1 --out o".split())
    overflowed = {old.Run("pro", 1.0, 0.0, None, np.inf, 10**6, 3): (-1.21, np.inf)}  # and not of this grid
    old.write_results(path, old.read_results(path) | overflowed)
    stored, trained, train = path.read_bytes(), [], new.train
    monkeypatch.setattr(new, "train", lambda runs, *rest: trained.extend(runs) or train(runs, *rest))

    new.main(f"{ROOMS_FLAGS} --num-seeds 2 --out o".split())
    assert [run.seed for run in trained] == [1] * 8
    assert path.read_bytes().startswith(stored)
    assert len(old.read_results(path)) == 17 and old.read_results(path) == new.read_results(path)


@pytest.mark.parametrize("flags", ["", "--gamma 0.9 1 --kappa 0.3 --period 77 --c inf --learning-rate 0.1"])
def test_two_state_gives_the_same_summary(flags, monkeypatch):
    summaries = []
    for script in (released("two_state_mdp"), two_state_mdp):
        skip_figures(script, ["draw_disks", "draw_paths"], monkeypatch)
        script.main(f"{flags} --resolution 25 --out {script.__name__}".split())
        summaries.append(json.loads(Path(script.__name__, "summary.json").read_text()))
    assert summaries[0] == summaries[1]


@pytest.mark.parametrize("method", two_state_mdp.METHODS)
def test_two_state_gives_the_same_radii_and_matrices_to_rounding(method):
    old, new = released("two_state_mdp"), two_state_mdp
    mdps, s = old.two_states(*old.disk_grid(20)), old.Settings()
    assert new.spectral_radius(method, mdps, s) == pytest.approx(old.spectral_radius(method, mdps, s), rel=1e-13)
    assert new.iteration_matrix(method, mdps, s) == pytest.approx(old.iteration_matrix(method, mdps, s), rel=1e-9)
