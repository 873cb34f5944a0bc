"""The benchmark measures what it says that it does. No time is judged here."""

import itertools
import os
import re
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
import speed
import torch
from bench import common, costs, peers, releases, study, turns

from support.agents import AGENTS, ROOT, shrink_network
from support.processes import forks

real_launch = turns.launch


def serve_shrunk(pipe, folder):
    os.chdir(folder)
    for script in AGENTS.values():
        shrink_network(script)
    turns.serve(pipe)


class Fork:
    """Stands in for a rival's process. It starts at once, and its agents have a tiny network."""

    def __init__(self, rival, pipe, log):
        log.touch()
        self.process = forks().Process(target=serve_shrunk, args=(pipe, log.parent))
        self.kill, self.terminate = self.process.kill, self.process.terminate

    def __enter__(self):
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.join()


@pytest.fixture(autouse=True)
def quick_processes(monkeypatch):
    monkeypatch.setattr(turns, "launch", Fork)
    monkeypatch.setattr(costs, "CORES", 2)


@pytest.fixture
def printed(capsys):
    """Runs the command, and gives the rows of its tables."""

    def run(*parts, **options):
        speed.main(common.Args(parts, **{"rounds": 1, "steps": 5} | options))
        return [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]

    return run


def one_turn(rivals, steps):
    return common.race(common.Args(rounds=1), rivals, steps, steps)[0]


def spend(cost, diary, meter):
    now = [0]
    turns.clock = lambda: now[0]
    for step in itertools.count():
        meter.step()
        now[0] += cost if step >= turns.WARM_UP else 1000
        with diary.open("a") as file:
            file.write(str(cost))


def test_rivals_take_turns_and_each_is_charged_its_own_time_after_the_warm_up():
    diary = Path("diary").absolute()
    rivals = {"fast": turns.Rival(partial(spend, 1, diary)), "slow": turns.Rival(partial(spend, 4, diary))}
    rounds = common.race(common.Args(rounds=2), rivals, steps=7, turn=4)
    assert diary.read_text() == 2 * ("1" * turns.WARM_UP + "4" * turns.WARM_UP + 2 * "11114444")
    assert common.column(rounds, "slow").tolist() == [4, 4]
    assert common.times(rounds, "fast", "slow") == "4.00 (4.00–4.00)"


def test_a_rival_gets_its_checkout_and_its_own_threads_and_its_error_is_shown(monkeypatch):
    monkeypatch.setattr(turns, "launch", real_launch)
    monkeypatch.setenv("GOMP_SPINCOUNT", "2000")
    seen = "['torch' in sys.modules, os.getenv('GOMP_SPINCOUNT'), os.getenv('OMP_NUM_THREADS')]"
    Path("dqn_atari.py").write_text(f"import os, sys; sys.exit(str({seen}))")
    for count, expected in (("default", "[False, None, None]"), ("1", "[False, None, '1']")):
        with pytest.raises(RuntimeError, match=re.escape(expected)):
            one_turn({"other": common.ours("dqn_atari", {}, root=Path(), threads=common.THREADS[count])}, 1)


def counting_updates(job, meter):
    step = torch.optim.Adam.step

    def count(adam):
        meter.totals["updates"] += 1
        meter.totals["weights"] += sum(w.numel() for w in adam.param_groups[0]["params"] if w.grad is not None)
        return step(adam)

    torch.optim.Adam.step = count
    job(meter)


@pytest.mark.parametrize(
    ("env_id", "updates", "weights"), [("CartPole-v1", 4, 10_934), ("MinAtar/Breakout-v0", 10, 132_566)]
)
def test_the_small_rivals_update_networks_of_one_size_equally_often(env_id, updates, weights):
    flags = common.CARTPOLE | {"env_id": env_id}
    rivals = [common.ours("dqn_gym", flags)]
    rivals += [peers.theirs(job, "dqn_gym", flags) for job in (peers.baselines, peers.plain_loop)]
    counted = [turns.Rival(partial(counting_updates, rival.job)) for rival in rivals]
    for report in one_turn(dict(enumerate(counted)), 40).values():
        assert (report["updates"], report["weights"]) == pytest.approx((updates / 40, weights * updates / 40))


def test_both_sides_of_the_study_train_and_save_each_run():
    for commands in study.rivals(runs=1, steps=100).values():
        study.seconds_for(commands, Path())
    assert Path("0.zip").exists() and Path("runs/sweep/dqn_gym/CartPole-v1__0/model.pt").exists()


def test_the_parts_of_a_step_do_not_overlap(printed):
    rows = printed("step")
    shares = {row[0]: float(row[2][:-1]) for row in rows if row[2].endswith("%")}
    assert shares.keys() == {"update", "acting", "emulator", "sampling", "storing", "wrappers", "the rest"}
    assert min(shares.values()) >= 0
    assert {row[0] for row in rows} >= AGENTS.keys()


def test_the_full_replay_is_full_in_its_checkpoint():
    flags = common.ATARI | {"buffer_size": 1500}
    with ExitStack() as stack:
        (runner,) = turns.started(stack, {"": common.ours("dqn_per_atari", flags, costs.fill_the_replay)}).values()
        runner.process.terminate()
        runner.run(10)
        assert torch.load(runner.folder / "run/checkpoint.pt")["replay"]["full"]


def test_the_host_is_on_the_gpus_path_where_five_frames_a_sample_are_sent_and_none_is_copied():
    rival = common.ours("dqn_atari", releases.PRO | {"end_e": 0}, releases.leave_out_the_device)
    report = one_turn({"host": rival}, 4)["host"]
    frames = {kind: 4 * report[kind] // (84 * 84) for kind in ("sent", "copied")}
    assert frames == {"sent": 5 * 64 + 4 * 4, "copied": 4 * 4}  # acting sends four frames a step


def noting_actions(job, meter):
    env_class = AGENTS["dqn_atari"].Env
    advance = env_class.advance

    def note(env, action):
        meter.totals[env.ale.getMinimalActionSet()[action].name] += 1
        return advance(env, action)

    env_class.advance = note
    job(meter)


def test_a_stalled_evaluation_never_fires():
    job = common.ours("dqn_atari", releases.PLAY | {"env_id": "Tennis", "eval_epsilon": 0}, releases.stall).job
    report = one_turn({"stalled": turns.Rival(partial(noting_actions, job))}, 20)["stalled"]
    actions = report.keys() - {"seconds", "peak"}
    assert actions and not any("FIRE" in action for action in actions)


def test_a_release_with_another_learning_rule_fails_the_check(printed, monkeypatch, capsys):
    for name in (*AGENTS, "dqn_gym"):
        shutil.copy(ROOT / f"{name}.py", ".")
    monkeypatch.setattr(common, "AGENTS", [])  # only dqn_gym.py, whose real network is quick
    monkeypatch.setattr(
        turns, "launch", lambda rival, *rest: (Fork if rival.root == ROOT else real_launch)(rival, *rest)
    )
    assert ["dqn_gym", "equal"] in printed("weights", release=Path())
    with Path("dqn_gym.py").open("a") as file:
        file.write("Agent.sync = lambda self: 0\n")
    with pytest.raises(SystemExit, match="1"):
        printed("weights", release=Path())
    assert "| dqn_gym | DIFFER |" in capsys.readouterr().out


def test_without_a_release_its_parts_are_skipped(capsys):
    speed.main(common.Args(("weights", "release")))
    assert capsys.readouterr().out.count("skipped, since it needs --release") == 2


@pytest.mark.parametrize("options", [{"rounds": 0}, {"steps": 0}, {"full_replay": 5}, {"release": Path("nowhere")}])
def test_bad_options_are_refused_by_name(options, capsys):
    with pytest.raises(SystemExit, match="2"):
        speed.main(common.Args(**options))
    assert next(iter(options)).replace("_", "-") in capsys.readouterr().err
