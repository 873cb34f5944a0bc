"""The history of our agents."""

import zlib

from dqnpro.runs.history import current, entries, originals
from dqnpro.runs.versions import named, version

OLD = ("0.1.0", "0.2.0", "0.3.0", "0.4.0")


def test_every_text_is_whole():
    assert [zlib.crc32(x.source.encode()) for x in originals()] == [entry["crc"] for entry in entries()]


def test_what_was_ours_in_0_4_stays_ours():
    table = sorted({(entry["agent"], entry["checksum"]) for entry in entries() if entry["release"] in OLD})
    assert (len(table), zlib.crc32(str(table).encode())) == (138, 2831413021)
    assert named("x9d3581d3") == "dqn_atari" and named("x00000001") == "x00000001"


def test_todays_agent_is_ours():
    assert version(current()["dqn_gym"].source.encode()) == "dqn_gym"


def test_a_release_has_one_version_of_an_agent():
    released = [x for x in originals() if x.agent == "dqn_atari" and x.is_released]
    assert [(x.release, len(x.lines)) for x in released[:4]] == [
        ("0.1.0", 990),
        ("0.2.0", 1718),
        ("0.3.0", 1644),
        ("0.4.0", 1769),
    ]
