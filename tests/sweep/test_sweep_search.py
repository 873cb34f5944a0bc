"""Tune, then test. The stand-in's score is its seed minus |log10 c|, so the best c is the nearest to 1."""

import json
import math
import resource
import signal
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from dqnpro.scripts.kept import ROOT
from support.launcher import (
    ENVIRONMENT,
    assert_refused,
    contents,
    edit,
    files,
    hold,
    in_process,
    interrupted,
    planned,
    planned_args,
    stand_in,
    started,
    starts,
    value,
)


@pytest.fixture
def words():
    return ["--algos", stand_in(), "--search", "c=0.01:100", "--trials", "4", "--seeds", "0,3", "--workers", "4"]


def recorded():
    return json.loads(Path("runs/sweep/search.json").read_text())["methods"]


def tried(flag, *words):
    return [float(value(flags, flag)) for _, flags in planned(*words, "--tune-seeds", "100")]


def test_the_best_trial_on_the_tuning_seeds_is_run_on_the_test_seeds(words):
    result = in_process(*words)
    trials = starts("runs/sweep/trials")
    best = min((start["c"] for start in trials), key=lambda c: abs(math.log10(c)))
    assert Counter(start["seed"] for start in trials) == {100: 4, 101: 4}
    assert [(start["c"], start["seed"]) for start in starts("runs/sweep/tuned")] == [(best, 0), (best, 3)]
    assert result.returncode == 0 and result.stdout.startswith("10 runs, 10 finished")
    assert f"chosen from 4 trials: stand_in__c={best:g}\n" in result.stdout

    (method,) = recorded()
    assert method["ranges"] == {"c": [0.01, 100]} and method["test_folder"] == f"tuned/stand_in__c={best:g}"
    assert method["trials"][method["chosen"]]["values"] == {"c": best}
    for trial in method["trials"]:
        assert trial["score"] == pytest.approx(100.5 - abs(math.log10(trial["values"]["c"])))
        assert Path("runs/sweep", trial["folder"], "CartPole-v1__101/model.pt").exists()
    assert in_process(*words).stdout == result.stdout and len(starts()) == 10


def test_trials_cover_a_log_range_evenly_and_more_of_them_extend_the_sequence(words):
    values = tried("--c", *words, "--trials", "16")
    assert sorted(math.floor(4 * math.log10(c)) for c in values) == list(range(-8, 8))  # one in each sixteenth
    assert values == [float(f"{c:.3g}") for c in values] and tried("--c", *words, "--trials", "5") == values[:5]
    assert values[:3] == [0.436, 17.2, 9.46]  # stored searches are resumed by drawing their values again


def test_rounding_gives_whole_numbers_where_the_flag_takes_them_and_stays_in_the_range():
    words = ["--algos", stand_in(), "--trials", "32", "--search"]
    assert sorted(tried("--size", *words, "size=1.4:4.6")) == [2, 3, 4]  # and equal trials run once
    assert sorted(tried("--c", *words, "c=0.2981:0.2999")) == [0.2981, 0.299, 0.2999]


def test_a_range_just_below_one_is_log_uniform_in_the_distance_from_one():
    values = tried("--gamma", "--algos", "dqn_gym", "--search", "gamma=0.9:0.9999")
    sixteenths = [math.floor(16 * math.log10(0.1 / (1 - gamma)) / 3) for gamma in values]
    assert sorted(sixteenths) == list(range(16)) and all(len(str(gamma)) <= 8 for gamma in values)


def test_a_listed_value_is_a_method_of_its_own_and_all_methods_try_the_same_values():
    words = ["--algos", "dqn,dqn_pro", "--search", "c=0.003:3", "--c", "inf", "--search", "period=20:2000"]
    periods = defaultdict(list)
    for name, flags in planned(*words, "--trials", "3", "--tune-seeds", "100"):
        periods[name, value(flags, "--c") in (None, "inf")].append(int(value(flags, "--target-network-frequency")))
    assert list(periods) == [("dqn_atari", True), ("dqn_pro_atari", True), ("dqn_pro_atari", False)]
    assert list(periods.values()) == [periods["dqn_atari", True]] * 3 and len(set(periods["dqn_atari", True])) == 3


def test_a_method_with_nothing_to_search_is_an_ordinary_one(words):
    assert in_process(*words, "--c", "inf").returncode == 0
    assert [start["seed"] for start in starts("runs/sweep/stand_in__c=inf")] == [0, 3]
    assert (recorded()[0]["trials"], recorded()[0]["test_folder"]) == ([], "stand_in__c=inf")


def test_games_count_alike_and_are_scaled_over_the_trials_of_all_methods(words):
    words += ["--c", "inf", "--search", "size=1:1000", "--tune-seeds", "0", "--tune-games", "A-v0,B-v0,Big-v0"]
    assert in_process(*words).returncode == 0  # seed 0 may both choose and test, on other games
    baseline, tuned = recorded()
    logs = [math.log10(trial["values"]["c"]) for trial in tuned["trials"]]
    near = [(2 - abs(x)) / (2 - min(map(abs, logs))) for x in logs]  # the baseline's c counts as 100, and is the worst
    big = [(2 - x) / (2 - min(logs)) for x in logs]
    expected = [(2 * x + y) / 3 for x, y in zip(near, big, strict=True)]
    assert [trial["score"] for trial in tuned["trials"]] == pytest.approx(expected)
    assert tuned["chosen"] == expected.index(max(expected)) != logs.index(min(logs))  # Big-v0 alone would take that
    assert ([trial["score"] for trial in baseline["trials"]], baseline["chosen"]) == ([0] * 4, 0)
    assert {start["env_id"] for start in starts("runs/sweep/tuned")} == {"CartPole-v1"}


def test_a_trial_with_a_diverged_run_comes_last(words):
    assert in_process(*words, "--tune-seeds", "100,102").returncode == 0
    (method,) = recorded()
    values = [trial["values"]["c"] for trial in method["trials"]]
    assert [trial["state"] == "diverged" for trial in method["trials"]] == [c > 0.3 for c in values]
    assert values[method["chosen"]] == max(c for c in values if c <= 0.3)


def test_a_failed_trial_holds_up_the_choice(words):
    result = in_process(*words, "--tune-seeds", "100,1")
    assert result.returncode == 1 and "4 failed" in result.stdout and "0 of 4 trials have ended" in result.stdout
    assert recorded()[0]["test_folder"] is None and not starts("runs/sweep/tuned")


def test_a_search_is_recorded_before_its_trials_start_and_resumes(words):
    held = hold()
    with interrupted(*words, once=started(4)):
        assert [trial["state"] for trial in recorded()[0]["trials"]] == ["unfinished"] * 4
    held.unlink()
    assert in_process(*words).stdout.startswith("10 runs, 10 finished") and len(starts()) == 14


def test_more_trials_may_bring_a_new_winner_with_test_runs_of_its_own():
    words = ["--algos", stand_in(), "--search", "c=0.001:10", "--trials", "4", "--seeds", "0,3"]
    in_process(*words, "--trials", "1")
    former = Path("runs/sweep", recorded()[0]["test_folder"])
    before = contents(former)
    assert in_process(*words).stdout.startswith("10 runs, 10 finished")
    assert Path("runs/sweep", recorded()[0]["test_folder"]) != former and contents(former) == before != {}
    assert (len(starts("runs/sweep/trials")), len(starts("runs/sweep/tuned"))) == (8, 4)


def test_a_method_that_is_added_later_leaves_the_others_trials_as_they_were():
    words = ["--algos", stand_in(), "--search", "size=1:1000", "--trials", "2", "--tune-seeds", "100", "--c", "inf"]
    in_process(*words)
    result = in_process(*words, "--search", "c=0.01:100")
    assert result.returncode == 0 and len(starts("runs/sweep/trials")) == 4
    first, added = ([trial["values"]["size"] for trial in method["trials"]] for method in recorded())
    assert added == first


def test_a_stored_search_cannot_lose_trials_or_change_what_it_chooses_on(words):
    in_process(*words)
    before = contents("runs")
    assert_refused(in_process(*words, "--trials", "3"), "4 trials of stand_in__c=0.01:100", "another --out")
    assert_refused(in_process("--algos", "stand_in.py", "--search", "c=0.1:10"), "4 trials of")
    assert_refused(in_process(*words, "--tune-seeds", "5"), "--tune-seeds 100,101")
    assert_refused(in_process(*words, "--games", "A-v0"), "--tune-games CartPole-v1")
    assert_refused(in_process(*words, "--", "--size", "3"), "another size")
    assert contents("runs") == before
    assert "14 finished" in in_process(*words, "--tune-games", "CartPole-v1", "--games", "CartPole-v1,A-v0,B-v0").stdout


def test_a_finished_trial_whose_final_score_is_lost_is_named(words):
    in_process(*words)
    log = Path("runs/sweep", recorded()[0]["trials"][0]["folder"], "CartPole-v1__100/metrics.jsonl")
    log.write_text(log.read_text().splitlines(keepends=True)[0])
    assert_refused(in_process(*words), "CartPole-v1__100", "at its last step")


@pytest.mark.parametrize("text", ['{"format": 1, "dimen', '{"format": 2}'])
def test_a_record_that_cannot_be_read_is_named_and_kept(words, text):
    Path("runs/sweep").mkdir(parents=True)
    Path("runs/sweep/search.json").write_text(text)
    assert_refused(in_process(*words), "search.json", "format 1")
    assert Path("runs/sweep/search.json").read_text() == text


def test_a_tracked_trial_is_not_named_as_a_test_run(words):
    in_process(*words, "--trials", "1", "--track")
    assert [start["exp_name"].split("__")[0] for start in starts()] == ["trials"] * 2 + ["tuned"] * 2


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--search c=0.1:1 --seeds 0,101", "CartPole-v1 with seed 101 would both tune and test"),
        ("--search size=20.2:20.7", "size takes whole numbers, and the range 20.2:20.7 has none"),
        ("--search c=0:1", "0 < LOW"),
        ("--search c=1:0.1", "LOW < HIGH"),
        ("--search c=0.1:inf", "HIGH < inf"),
        ("--search c=0.1,1", "LOW:HIGH"),
        ("--search c=0.1:1 --search c=1:10", "only one range"),
        ("--search gamma=0.1:1", "--gamma"),
        ("--search kappa=0.1:1 --c 1", "--kappa"),
        ("--search device=1:2", "a number --device"),
        ("--search seed=1:9", "cannot vary seed"),
        ("--search c=0.1:1 --trials 0", "--trials"),
        ("--search c=0.1:1 --trials 1000000", "at most 100,000 runs"),
        ("--search c=0.1:1 --tune-seeds x", "--tune-seeds"),
        ("--search c=0.1:1 --tune-games Pong", "'Pong' has no version"),
        ("--search c=0.1:1 -- --c 2", "--c is set by the sweep"),
        ("--search c=0.1:1 -- --eval-episodes 0", "--eval-episodes"),
        ("--trials 4", "add --search"),
    ],
)
def test_a_bad_search_is_refused_before_anything_starts(options, named):
    result = in_process("--algos", stand_in(), *options.split())
    assert result.returncode == 2 and named in result.stderr.splitlines()[-1] and not Path("runs").exists()


def test_small_tuned_gives_each_method_24_trials_over_its_own_ranges():
    assert len(planned("small-tuned")) == 3 * 24 * 2 * 3
    runs = [args for _, args in planned_args("small-tuned", "--tune-games", "Acrobot-v1", "--tune-seeds", "100")]
    assert {(x.preset, x.total_timesteps, x.learning_starts) for x in runs} == {("classic", 50_000, 1000)}
    dqn, pro, fr = runs[:24], runs[24:48], runs[48:]
    assert {(x.c, x.kappa, x.bootstrap) for x in dqn} == {(math.inf, 0, "target")}
    assert all(0.003 <= x.c <= 3 and (x.kappa, x.bootstrap) == (0, "target") for x in pro)
    assert all(0.03 <= x.kappa <= 3 and (x.c, x.bootstrap) == (math.inf, "online") for x in fr)
    shared = [(x.learning_rate, x.target_network_frequency) for x in runs]
    assert shared == shared[:24] * 3 and all(1e-4 <= rate <= 3e-3 and 20 <= period <= 2000 for rate, period in shared)


def test_a_full_disk_is_one_line_and_leaves_no_draft(words):
    in_process(*words, "--trials", "1")
    before = contents("runs")
    limit = Path("stand_in.py").stat().st_size + 100  # room for the script, but not the trials
    result = subprocess.run(
        [ROOT / "benchmark.sh", *words, "--trials", "32"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        env=ENVIRONMENT | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert_refused(result, "File too large", "search.json")
    assert contents("runs").keys() == before.keys() and len(recorded()[0]["trials"]) == 1


def test_sigterm_before_the_trials_start_is_one_line_and_leaves_nothing(words):
    edit("stand_in.py", "def checked(args):", "def checked(args):\n    os.kill(os.getppid(), signal.SIGTERM)")
    result = in_process(*words)
    assert (result.returncode, result.stderr) == (143, "stopped by SIGTERM\n") and not Path("runs").exists()


def test_sigterm_among_the_trials_stops_them_and_leaves_no_draft(words):
    hold()
    with interrupted(*words, once=started(4), signum=signal.SIGTERM):
        pass
    assert "4 stopped" in in_process(*words, "--status").stdout and not files("*.partial") + files("*.runs")
