"""Which run folders the report uses, and what it reads from them."""

import itertools
import json
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx

from dqnpro.report import inputs
from support.reports import ROOT, append, curves, edit_config, fake_run, fake_seeds, legend, methods, report, table


def test_linked_folders_are_counted_once():
    one, *_ = (fake_run(seed=seed) for seed in range(3))
    Path("links").mkdir()
    Path("links/one").symlink_to(one.resolve())
    assert methods("links") == {"DQN": 1}
    for name, target in (("all", "../runs"), ("loop", "."), ("broken", "nowhere")):
        Path("links", name).symlink_to(target)
    assert report("links", "runs/../runs").err == "note: links/broken: left out, since this link leads nowhere\n"
    assert table("summary").runs.item() == 3


def test_a_run_with_both_a_model_and_a_mark_of_divergence_has_diverged():
    (fake_run() / "diverged").touch()
    report()
    assert table("runs").state.item() == "diverged"


def test_episodes_that_the_default_step_limit_truncated_are_counted_and_stored():
    folder = fake_run("dqn_gym", "Maze-v0", scores=[1, 2])
    evaluation = {"eval/episodic_return": 1, "eval/hit_step_limit": 1}
    append(folder, {"global_step": 500} | evaluation, {"global_step": 1000} | evaluation)
    append(folder, *[{"global_step": 1000, "charts/episodic_return": 1, "charts/hit_step_limit": 1}] * 3)
    for last_evals in (1, 2):
        report("runs", "--last-evals", last_evals, "--out", "first")
        report("first", "--last-evals", last_evals)
        assert table("runs").loc[0, ["hit_step_limit", "training_hit_step_limit"]].tolist() == [last_evals, 3]


def test_last_evals():
    fake_run(scores=[9, 1, 2])
    for count, score in ((1, 2), (2, 1.5), (5, 4)):
        notes = report("runs", "--last-evals", count).err
        assert table("summary")["mean"].item() == approx(score) and ("fewer evaluations" in notes) == (count == 5)


def test_what_is_wrong_is_reported_and_the_rest_is_used():
    with (fake_run(scores=[2]) / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 1000, "eval/episodic_return": 1')
    fake_run(seed=1, end="checkpoint.pt")
    edit_config(fake_run(seed=2), format=2)
    (fake_run(seed=3) / "config.json").write_text("{")
    fake_run("dqn_pro_atari", game="Pacman", eval_episodes=5)
    notes = report().err
    for words in (
        "torn",
        "unfinished",
        "format 2",
        "003: cannot be read",
        "only 2 of 5 episodes",
        "is missing Pacman",
    ):
        assert words in notes
    assert table("summary").loc[0, ["runs", "mean"]].tolist() == approx([1, 2])


@pytest.mark.parametrize("lost", [1, 2, 3, 6], ids="a game,an evaluation,a step,everything".split(","))
def test_a_log_that_was_copied_in_part_gives_no_final_score(lost):
    fake_run(scores=[1, 2])
    log = fake_run(seed=1, scores=[9, 9]) / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-lost]))
    result = report()
    assert table("summary").loc[0, ["runs", "mean"]].tolist() == approx([1, 2])
    assert "its log breaks off" in result.err and "1 of 2 truncated" in legend(result.figures["learning_curves"])[0]


def test_a_log_torn_within_its_only_evaluation_gives_no_final_score():
    log = fake_run() / "metrics.jsonl"
    log.write_text(log.read_text()[:-9])
    report()
    assert table("runs").state.item() == "truncated"


def test_of_two_copies_of_a_run_the_finished_one_is_used():
    stopped = shutil.copytree(fake_run(), "earlier/copy")
    Path(stopped, "model.pt").rename(Path(stopped, "checkpoint.pt"))
    assert "earlier/copy: left out" in report("earlier", "runs").err
    assert table("summary").runs.item() == 1


def test_values_that_are_null_absent_or_no_numbers_are_skipped():
    rows = [{"mine": None, "losses/q_values": None}, {"mine": 4}, {"mine": [1]}, {"other": "mine"}, {"mine": 2}]
    append(fake_run(), *({"global_step": 1000} | row for row in rows))
    assert curves(report("runs", "--metric", "mine").figures["metric_mine"]) == [[3]]
    assert table("runs").q.isna().all()


def test_only_flags_that_change_what_is_learned_are_settings():
    fake_run()
    edit_config(fake_run(seed=1), remarks="checked")
    fake_run(seed=2, device="cuda:1", threads=8, keep_checkpoint=True, snapshot_frequency=5, tensorboard=True)
    assert methods() == {"DQN": 3}


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_the_folders_of_a_release_are_read_and_its_scripts_known(release):
    with tarfile.open(ROOT / f"tests/data/agents/{release}.tar.xz") as archive:
        archive.extractall("runs", filter="data")
    folders = sorted(Path().glob("runs/*_*/finished"))
    assert "left out" not in report(*folders).err
    runs = table("runs").set_index("folder")
    assert runs.code.tolist() == runs.algorithm.tolist()
    assert {name.split()[0] for name in runs.method} >= {"DQN", "DQNPro", "DDQNPro", "FR", "PER"}
    for folder in folders:
        rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        last = [row for row in rows if row["global_step"] == rows[-1]["global_step"] and "eval/episodic_return" in row]
        assert runs.score[str(folder)] == approx(sum(row["eval/episodic_return"] for row in last) / len(last))


def test_the_folders_of_both_releases_are_one_method_with_a_run_of_today():
    for seed, release in enumerate(["0.1", "0.2"]):
        with tarfile.open(ROOT / f"tests/data/agents/{release}.tar.xz") as archive:
            archive.extractall(release, filter="data")
        stored = shutil.copytree(f"{release}/dqn_pro_atari/finished", f"runs/{release}")
        edit_config(Path(stored), seed=seed, remarks="checked")  # a config of 0.1 does not list its flags
    today = Path(shutil.copytree("runs/0.2", "runs/today"))
    shutil.copy(ROOT / "dqn_pro_atari.py", today / "script.py")
    defaults = json.loads((today / "config.json").read_text())["defaults"] | {"gradient_steps": 1}
    edit_config(today, seed=2, gradient_steps=1, defaults=defaults)
    assert "kept apart" not in report().err and methods() == {"DQNPro": 3}


def test_runs_that_were_copied_without_their_weights_have_their_scores():
    for folder in fake_seeds([1, 3]):
        (folder / "model.pt").unlink()
    assert report().err == "" and table("summary").loc[0, ["runs", "mean"]].tolist() == approx([2, 2])


def test_a_named_folder_that_holds_no_run_is_noted():
    fake_run()
    Path("peer").mkdir()
    Path("peer/monitor.csv").write_text("r,l,t\n")
    assert "peer: left out, since it holds no run" in report("runs", "peer").err


@pytest.fixture
def study(monkeypatch):
    """Two methods on two games and three seeds, of which only two runs have left a record."""
    places = itertools.product(("dqn", "pro"), ("Pong", "Qbert"), range(3))
    jobs = [SimpleNamespace(folder=Path(f"runs/{x}/{game}__{seed}"), game=game, seed=seed) for x, game, seed in places]
    monkeypatch.setattr(inputs, "planned_runs", lambda _: jobs)
    for job in jobs[:2]:
        fake_run(game=job.game, seed=job.seed, folder=job.folder)
    Path("runs/study.json").touch()


def test_every_run_of_a_study_that_has_no_score_is_counted_and_stored(study):
    notes = report("runs", "--out", "data").err
    assert "runs/dqn: 4 of the study's 6 runs" in notes and "runs/pro: 6 of the study's 6 runs" in notes
    for words in (["data"], ["runs/dqn"], ["runs", "data"], ["runs", "--at", 1000]):
        report(*words)
        assert table("scores")[["game", "runs", "unfinished"]].values.tolist() == [["Pong", 2, 1], ["Qbert", 0, 3]]
    assert "study" not in report("runs/dqn/Pong__0").err


def test_a_run_of_a_study_that_only_a_runs_csv_holds_counts_once(study):
    report(fake_run(game="Pong", seed=2, folder="elsewhere"), "--out", "data")
    report("runs", "data")
    assert table("scores").loc[0, ["runs", "unfinished"]].tolist() == [3, 0]


def test_another_programs_study_json_stops_nothing():
    fake_run()
    Path("runs/study.json").write_text("{}")
    assert "cannot be counted" in report().err and methods() == {"DQN": 1}
