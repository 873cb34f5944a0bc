"""The table of our own scripts' checksums."""

import json
from pathlib import Path

import checksums
import pytest

from dqnpro.report.versions import OUR_CHECKSUMS

STORED = json.loads(OUR_CHECKSUMS.read_text())


@pytest.fixture
def rewritten(monkeypatch):
    """Runs the tool on a table of its own, in which today's checksums are out of date."""
    path = Path("checksums.json")
    path.write_text(json.dumps(STORED | {"today": {"gone": "x0"}}))
    monkeypatch.setattr(checksums, "OUR_CHECKSUMS", path)

    def run(*words):
        checksums.main(list(words))
        return json.loads(path.read_text())

    return run


def test_the_table_is_current(rewritten):
    assert rewritten() == STORED, "run python tools/checksums.py"
    assert STORED.keys() >= {"0.1.0", "0.2.0", "today"}


def test_a_release_is_added_and_never_replaced(rewritten):
    assert rewritten("0.2.0")["0.2.0"] == STORED["0.2.0"]
    table = rewritten("9.0.0")
    assert table["9.0.0"] == table["today"] and len(table["today"]) == 7
