"""The table of our own scripts' checksums."""

import json

from checksums import with_todays

from dqnpro.runs.versions import OUR_CHECKSUMS

STORED = json.loads(OUR_CHECKSUMS.read_text())


def test_todays_scripts_are_recorded():
    assert with_todays(STORED) == STORED, "run python tools/checksums.py"


def test_a_new_version_is_added_and_the_old_ones_stay():
    table = with_todays({"dqn_gym": ["x00000001"], "retired": ["x00000002"]})
    earlier, today = table["dqn_gym"]
    assert earlier == "x00000001" and today in STORED["dqn_gym"]
    assert table["retired"] == ["x00000002"] and table.keys() >= STORED.keys()
