"""A study file: its lines, how options narrow it, and how its mistakes are reported."""

import json
import shutil
from pathlib import Path

import pytest

from dqnpro.scripts.kept import ROOT
from support.launcher import assert_refused, edit, in_process, planned, resume, stand_in, starts, value

STUDY = """\
# Für das Paper
every_run games=A-v0,B-v0 seeds=0,3  # two of each
unless_given total_timesteps=50

runs first.py
runs second.py c=2,3 --size=7
"""


@pytest.fixture(autouse=True)
def study():
    Path("paper").mkdir()
    stand_in("paper/first.py")
    stand_in("paper/second.py")
    Path("paper/my.sweep").write_text(STUDY)
    return Path("paper/my.sweep")


def folders(*words):
    return [str(Path(value(flags, "--run-dir")).relative_to(Path.cwd())) for _, flags in planned(*words)]


def test_a_file_gives_its_methods_with_scripts_that_lie_beside_it():
    methods = ["first", "second__c=2__size=7", "second__c=3__size=7"]
    runs = [f"runs/my/{method}/{game}__{seed}" for seed in (0, 3) for game in ("A-v0", "B-v0") for method in methods]
    assert folders("paper/my.sweep") == runs
    assert {value(flags, "--total-timesteps") for _, flags in planned("paper/my.sweep")} == {"50"}


def test_a_sweep_line_names_the_folder(study):
    study.write_text(f"sweep other\n{STUDY}")
    assert folders("paper/my.sweep")[0] == "runs/other/first/A-v0__0"


@pytest.mark.parametrize("algo", ["second", "second.py", "paper/second.py"])
def test_options_narrow_and_override_a_file(algo):
    words = ["--algos", algo, "--games", "C-v0", "--seeds", "5", "--c", "9", "--grid", "size=1"]
    ((_, flags),) = planned("paper/my.sweep", *words, "--", "--total-timesteps", "70")
    assert " ".join(flags[:-2]) == "--c 9 --size 7 --total-timesteps 70 --env-id C-v0 --seed 5"


def test_a_script_that_the_file_lacks_gets_its_common_settings():
    runs = planned("paper/my.sweep", "--algos", stand_in("third.py"))
    assert [(name, value(flags, "--total-timesteps")) for name, flags in runs] == [("third", "50")] * 4


def test_a_copy_of_a_named_sweep_means_the_same():
    assert planned(shutil.copy(ROOT / "sweeps/pro-target.sweep", "paper")) == planned("pro-target")


def test_a_common_setting_is_for_the_scripts_that_have_its_flag_and_a_switch_needs_no_value(study):
    study.write_text("every_run c=0.5\nruns dqn --no-cuda\nruns dqn_pro target_network_frequency=9\n")
    assert folders("paper/my.sweep") == [
        f"runs/my/{x}/Breakout__0" for x in ("dqn__cuda=false", "dqn_pro__c=0.5__period=9")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(study, encoding):
    clean = planned("paper/my.sweep")
    study.write_bytes(STUDY.replace("\n", "\r\n").replace("runs ", "runs\t").rstrip().encode(encoding))
    assert planned("paper/my.sweep") == clean


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run first.py", "a line is"),
        ("runs", "a line is"),
        ("runs frist.py", "'paper/frist.py' is neither an agent"),
        ("runs first.py 'c=1", "No closing quotation"),
        ("runs first.py kappa=1", "first.py has no flag --kappa"),
        ("every_run sedes=1", "none of these agents has --sedes"),
        ("every_run seeds=0, 1", "no space around = or after a comma"),
        ("every_run seeds = 0", "no space around ="),
        ("every_run seeds=4-0", "whole numbers"),
        ("every_run seeds=0-99999999999", "whole numbers"),
        ("every_run size=10,000", "10,000 should probably be 10000"),
        ("runs first.py size=500,1,000", "should probably be 500,1000"),
        ("unless_given size=20,500", "should probably be 20500"),
        ("runs first.py --size=12,500", "should probably be 12500"),
        ("runs first.py size=2,500", "should probably be 2500. If you mean several values, write '2, 500'"),
        ("runs first.py layers=64,64", "should probably be '64 64'"),
        ("runs first.py layers=120,84", "should probably be '120 84'"),
        ("runs first.py trials=3", "trials is for a search"),
        ("every_run tune-seeds=7", "tune-seeds is for a search"),
        ("every_run seed=4", "use seeds="),
        ("every_run games=Pong", "'Pong' has no version"),
        ("every_run preset=pro", "classic or minatar"),
        ("unless_given seeds=1", "set it with every_run"),
        ("runs first.py c=1 c=2", "c=a,b"),
        ("runs first.py c=3:1", "LOW < HIGH"),
        ("runs first.py c=1:2 trials=0", "--trials"),
        ("runs first.py c=1:2 tune-seeds=3", "both tune and test"),
        ('runs first.py exp-name={"a":1}', "double quotes"),
        ("sweep second", "one sweep"),
    ],
)
def test_a_mistake_gets_its_line_number(study, line, cause):
    study.write_text(STUDY.replace("\n\n", f"\n{line}\n"))
    assert_refused(in_process("paper/my.sweep"), "paper/my.sweep, line 4: ", cause)
    assert not Path("runs").exists()


def test_a_value_that_the_agent_cannot_parse_gets_its_line_number(study):
    study.write_text(f"{STUDY}runs first.py size=big\n")
    result = in_process("paper/my.sweep")
    assert result.returncode == 2 and "line 7: first.py cannot read the flags --size big" in result.stderr


def test_two_lines_that_would_share_folders_are_refused(study):
    study.write_text(f"{STUDY}runs first.py preset=minatar games=C-v0\nruns first.py preset=minatar\n")
    assert_refused(in_process("paper/my.sweep"), "line 8: an earlier line also runs first on A-v0")


def test_a_setting_below_the_last_method_is_refused(study):
    study.write_text(f"{STUDY}every_run seeds=9\n")
    assert_refused(in_process("paper/my.sweep"), "line 7", "below it")


def test_a_file_that_is_empty_or_missing_or_a_folder_is_named(study):
    study.write_text("# nothing yet\n")
    assert_refused(in_process("paper/my.sweep"), "no `runs` line")
    assert_refused(in_process("paper/mine.sweep"), "'paper/mine.sweep' is neither a file nor a named sweep")
    assert_refused(in_process("paper"), "dqnpro resume paper")


@pytest.mark.parametrize("setting", ["size=100,500", "size=32,128", "c=1,100", "c=0.5,0.001", "layers=64,128"])
def test_a_list_that_only_looks_like_one_number_is_a_list(study, setting):
    study.write_text(f"runs first.py {setting}")
    assert len(planned("paper/my.sweep")) == 2


def test_a_label_is_stored_with_the_flags_that_its_line_varies_and_editing_it_trains_nothing(study):
    study.write_text("runs first.py label='My idea, with κ' c=2,3 size=7\nruns second.py label=Tuned c=1:2 trials=1")
    in_process("paper/my.sweep", "--algos", "first", "--c", "2")
    label = Path("runs/my/first__c=2__size=7/label.json")
    assert json.loads(label.read_text()) == {"label": "My idea, with κ", "flags": ["c"]}
    edit(study, "My idea, with κ", "Mine")
    in_process("paper/my.sweep", "--algos", "first", "--c", "2")
    resume("runs/my")
    assert json.loads(label.read_text())["label"] == "Mine" and len(starts("runs/my")) == 1
    edit(study, "label='Mine'", "")
    in_process("paper/my.sweep")
    assert (
        not label.exists()
        and json.loads(next(Path("runs/my/tuned").glob("*/label.json")).read_text())["label"] == "Tuned"
    )


def test_two_lines_that_tune_one_method_make_a_choice_each(study):
    line = "runs first.py c=0.01:100 trials=4 tune-seeds=100 games="
    study.write_text(f"{line}Big-v0\n{line}Small-v0")  # the stand-in's best c is 0.01 on Big-v0, and otherwise 1
    assert in_process("paper/my.sweep").stdout.count("chosen from 4 trials on ") == 2
    tried = {start["c"] for start in starts("runs/my/trials")}
    best = {"Big-v0": min(tried), "Small-v0": min(tried, key=lambda c: max(c, 1 / c))}
    assert {start["env_id"]: start["c"] for start in starts("runs/my/tuned")} == best and len(set(best.values())) == 2
    for again in (resume("runs/my"), in_process("paper/my.sweep"), in_process("paper/my.sweep", "--games", "Big-v0")):
        assert again.returncode == 0 and len(starts("runs/my")) == 10
    methods = json.loads(Path("runs/my/search.json").read_text())["methods"]
    assert {x["test_games"][0]: x["trials"][x["chosen"]]["values"]["c"] for x in methods} == best
