"""Rewrites the table by which the report knows our own scripts. It needs only the standard library.

python tools/checksums.py          # replaces today's checksums; those of the releases stay
python tools/checksums.py 0.3.0    # also keeps them for good, as those of this release
"""

import argparse
import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from dqnpro.report.agents import SCRIPTS  # noqa: E402
from dqnpro.report.versions import OUR_CHECKSUMS, checksum  # noqa: E402


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", nargs="?", default="today")
    table = json.loads(OUR_CHECKSUMS.read_bytes())
    table["today"] = {script: checksum((ROOT / f"{script}.py").read_bytes()) for script in SCRIPTS}
    table.setdefault(parser.parse_args(argv).release, table["today"])
    OUR_CHECKSUMS.write_text(json.dumps(dict(sorted(table.items())), indent=2) + "\n")


if __name__ == "__main__":
    main()
