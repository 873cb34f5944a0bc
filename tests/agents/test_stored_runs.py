"""Run folders that versions 0.1 (88241a8), 0.2 (3f79a04), 0.3 (f7c9bdb) and 0.4 (9c16bc7) wrote, on a tiny network.

Another kind of CPU rounds differently, so weights are compared closely and not bit for bit.
"""

import functools
import io
import json
import lzma
import tarfile
from dataclasses import fields
from pathlib import Path

import pytest
import torch
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from support.agents import LEARNERS, ROOT, RUNTIMES, shrink_network
from support.runs import contents, logged, rows, stopped_run, weights

pytestmark = pytest.mark.usefixtures("reused_emulators")
ATARI = ["dqn_atari", "dqn_pro_atari", "ddqn_pro_atari", "dqn_fr_atari", "dqn_per_atari", "lives"]
RUNS = [f"0.1/{name}" for name in ATARI]
RUNS += [f"0.2/{name}" for name in (*ATARI, "rainbow_pro_atari", "dqn_gym", "grey", "planes")]
RUNS += [f"0.3/{name}" for name in (*LEARNERS, "normalised", "scaled-rewards")]
RUNS += [f"0.4/{name}" for name in RUNTIMES]
# What the users of these two runs added to make_gym_env.
WRAPPERS = {"normalised": [NormalizeObservation, NormalizeReward], "scaled-rewards": [NormalizeReward]}


@functools.cache
def decompressed(release):
    return lzma.decompress((ROOT / f"tests/data/agents/{release}.tar.xz").read_bytes())


@pytest.fixture
def stored(monkeypatch):
    """Unpacks a run. Gives its script, and the flags of the command that made it."""

    def unpack(name):
        release, run = name.split("/")
        with tarfile.open(fileobj=io.BytesIO(decompressed(release))) as archive:
            archive.extractall(members=[x for x in archive if x.name.startswith(run)], filter="data")
        config = json.loads(min(Path(run).rglob("config.json")).read_text())
        script = LEARNERS[config["algorithm"]]
        if hasattr(script, "Atari"):
            shrink_network(script, monkeypatch.setattr, stride=72)
        make = script.make_gym_env

        def with_wrappers(*arguments, **options):
            return functools.reduce(lambda env, wrap: wrap(env), WRAPPERS.get(run, []), make(*arguments, **options))

        monkeypatch.setattr(script, "make_gym_env", with_wrappers)
        names = {field.name for field in fields(script.Args)} - {"run_dir"}
        return script, Path(run), {name: x for name, x in config.items() if name in names}

    return unpack


def assert_close_to(folder, theirs):
    torch.testing.assert_close(weights(folder), weights(theirs), rtol=0, atol=2e-6)
    for row, their_row in zip(rows(folder), rows(theirs), strict=True):
        assert row | {"charts/SPS": 0} == pytest.approx(their_row | {"charts/SPS": 0}, rel=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_resumes_to_the_weights_that_its_release_reached(stored, name):
    script, run, flags = stored(name)
    if name.endswith(("dqn_per_atari", "dqn_gym", "lives")):  # a stop writes the old run in today's layout
        stopped_run(script, 9, run / "stopped", **flags)
    assert_close_to(script.train(script.Args(**flags, run_dir=run / "stopped")), run / "finished")


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("folder", ["stopped-early", "stopped-at-the-end"])
def test_so_does_one_that_was_stopped_at_either_end(stored, release, folder):
    script, run, flags = stored(f"{release}/dqn_atari")
    assert_close_to(script.train(script.Args(**flags, run_dir=run / folder)), run / "finished")


@pytest.mark.parametrize("name", [name for name in RUNS if name.startswith("0.3")])
def test_the_same_flags_give_the_releases_weights(stored, name):
    script, run, flags = stored(name)
    assert_close_to(script.train(script.Args(**flags)), run / "finished")


@pytest.mark.parametrize("name", [name for name in RUNS if "lives" not in name])
def test_a_finished_run_is_left_alone_and_plays_to_its_score(stored, name, capsys):
    script, run, flags = stored(name)
    before, (_, score) = contents(run), logged(run / "finished", "eval/episodic_return")[-1]
    script.train(script.Args(**flags, run_dir=run / "finished"))
    assert f"final score {score:.2f}" in capsys.readouterr().out and contents(run) == before
    assert script.play(script.Args(eval_model=run / "finished/model.pt", cuda=False)) == [score]
    assert script.play(script.Args(eval_model=run / "stopped/checkpoint.pt", cuda=False))


def test_flags_that_a_new_run_may_not_have_are_accepted_for_a_stored_one(stored):
    script, run, flags = stored("0.2/dqn_gym")
    args = script.checked(script.Args(**flags, run_dir=run / "stopped"))
    assert (args.double, args.bootstrap) == (True, "online")
    with pytest.raises(script.BadInput, match="--double"):
        script.checked(script.Args(**flags))


def test_resuming_a_run_of_an_unchanged_environment_records_one_version(stored, capsys):
    script, run, flags = stored("0.3/dqn_gym")
    folder = script.train(script.Args(**flags, run_dir=run / "stopped"))
    assert len(json.loads((folder / "config.json").read_text())["env_versions"]) == 1
    assert "has changed" not in capsys.readouterr().err


@pytest.mark.parametrize("release", ["0.2", "0.3"])
def test_a_run_that_was_made_longer_plays_its_earlier_weights_and_goes_on(stored, release):
    script, run, flags = stored(f"{release}/longer")
    (line,) = (run / "earlier/80/scores.jsonl").read_text().splitlines()
    for name in ("earlier/80/model.pt", "snapshots/80.pt"):
        assert script.play(script.Args(eval_model=run / name, cuda=False)) == [json.loads(line)["eval/episodic_return"]]
    flags |= {"total_timesteps": 140}
    assert_close_to(script.train(script.Args(**flags, run_dir=run)), script.train(script.Args(**flags)))
    assert {path.name for path in run.glob("earlier/*")} == {"80", "120"}
