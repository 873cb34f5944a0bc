"""Adds today's scripts to the table by which dqnpro knows our own code. It needs only the standard library.

Nothing is ever removed, since somebody may have runs of any version that has been on main.

python tools/checksums.py
"""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from dqnpro.runs.algorithms import SCRIPTS  # noqa: E402
from dqnpro.runs.versions import OUR_CHECKSUMS, checksum  # noqa: E402


def with_todays(table: dict[str, list[str]]) -> dict[str, list[str]]:
    today = {script: checksum((ROOT / f"{script}.py").read_bytes()) for script in SCRIPTS}
    return table | {script: list(dict.fromkeys([*table.get(script, []), today[script]])) for script in SCRIPTS}


if __name__ == "__main__":
    OUR_CHECKSUMS.write_text(json.dumps(with_todays(json.loads(OUR_CHECKSUMS.read_bytes())), indent=2) + "\n")
