"""Which methods are compared."""

import pytest

from support.reports import FR, fake_run, pairs, report, searched, table, write_search


@pytest.fixture
def parents():
    for script in ("dqn_atari", "dqn_pro_atari", "dqn_fr_atari", "mine"):
        fake_run(script)


@pytest.mark.parametrize("words", ["runs --baseline DQNPro FR", "runs --baseline DQNPro --baseline FR DQNPro"])
def test_several_baselines(parents, words):
    expected = [["DQN", "DQNPro"], ["DQN", "FR"], ["FR", "DQNPro"], ["mine", "DQNPro"], ["mine", "FR"]]
    assert pairs(*words.split()) == expected == table("gain")[["method", "over"]].values.tolist()


def test_one_baseline(parents):
    assert pairs("runs", "--baseline", "FR") == [["DQN", "FR"], ["DQNPro", "FR"], ["mine", "FR"]]


def test_each_of_several_baselines_has_its_own_variants():
    for period in (100, 500):
        for script in ("dqn_atari", "mine"):
            fake_run(script, target_network_frequency=period)
    fake_run("dqn_fr_atari", target_network_frequency=100)
    mine = [pair for pair in pairs("runs", "--baseline", "DQN", "FR") if pair[0] == "mine T=500"]
    assert mine == [["mine T=500", "DQN T=500"], ["mine T=500", "FR"]]


def test_a_users_script_is_compared_with_dqn_and_what_their_names_hide_is_noted():
    fake_run()
    fake_run("mine", learning_rate=0.1)
    assert pairs() == [["mine", "DQN"]] and "mine and its baseline DQN also differ in learning_rate\n" in report().err


def test_a_method_without_a_baseline_gets_a_note(parents):
    fake_run("dqn_per_atari")
    assert "difference.csv leaves out PER:" in report().err
    assert "leaves out" not in report("runs", "--baseline", "DQN").err


@pytest.mark.parametrize("defaults", [FR, {"c": 0.1}, {"double": True}])
def test_a_tuned_copy_is_compared_with_dqn_whatever_its_defaults(defaults):
    copy = {"preset": "classic", "c": "inf", "kappa": 0.0, "bootstrap": "target", "double": False} | defaults
    trials = [({"learning_rate": 0.001}, 1)]
    write_search(searched("dqn", trials, 0), searched("mine", trials, 0, "gym_copy", **copy))
    assert pairs() == [["gym_copy (tuned)", "DQN (tuned)"]]
