"""Shows the progress and the recent returns of the runs in a folder. It loads no script, and changes nothing."""

import argparse
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.runs.folder import ENDED
from dqnpro.runs.states import about_runs, tally
from dqnpro.status.contents import Contents
from dqnpro.status.progress import GameProgress, cells_of
from dqnpro.terminal import duration, print_table

MOST_ROWS = 300  # a longer table is shown only on request


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row_of(cell: GameProgress) -> list[str]:
    states = [entry.state for entry in cell.entries]
    done = f"{sum(state in ENDED for state in states)}/{len(states)}"
    done += "".join(f" ({states.count(state)} {state})" for state in ("diverged", "failed") if state in states)
    step = f"{cell.step:,}" + (f" of {cell.total:,}" if cell.total else "")
    left = "?" if cell.seconds_left is None else duration(max(cell.seconds_left)) if cell.seconds_left else "-"
    return [cell.method, cell.game, done, step, figure(cell.recent_return), figure(cell.speed), left]


def time_left(cells: list[GameProgress], contents: Contents) -> list[str]:
    seconds = [x for cell in cells for x in cell.seconds_left or []]
    if not seconds:
        return []
    running = sum(entry.state == "running" for entry in contents.entries)
    at_once = running or min(contents.workers, len(seconds))
    line = f"time left: about {duration(max(sum(seconds) / at_once, *seconds))}, at {at_once} at a time"
    unknown = [entry for cell in cells if cell.seconds_left is None for entry in cell.entries]
    if uncounted := sum(entry.goes_on for entry in unknown) + contents.test_runs_to_come:
        line += f", not counting {uncounted} runs whose speed is not known yet"
    return [line if running else f"{line}; nothing is running now"]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("dqnpro status", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a study, a run, or a folder that holds either")
    parser.add_argument("--all", action="store_true", help=f"list every game, even past {MOST_ROWS} rows")
    options = parser.parse_args(argv)
    if not options.folder.is_dir():
        raise BadInput(f"{options.folder} is not a folder")
    contents = Contents(options.folder.resolve())
    entries = contents.entries
    if not entries:
        raise BadInput(f"there is no run in {options.folder}")
    print(tally([entry.state for entry in entries]), end="\n\n")

    rows = len({(entry.method, entry.game) for entry in entries})
    by_game = options.all or rows <= MOST_ROWS
    cells = cells_of(entries, by_game)
    print_table(["method", "game"], ["seeds done", "step", "recent return", "steps/s", "time left"], map(row_of, cells))

    lines = time_left(cells, contents) + contents.lines + about_runs([(x.folder, x.state, x.total) for x in entries])
    for cell in cells:
        if cell.hit_step_limit:
            episodes = f"{cell.hit_step_limit} recent episodes of {cell.method} on {cell.game}"
            lines.append(f"note: the agent's default step limit truncated {episodes}; --max-episode-steps sets a limit")
    if not by_game:
        lines.append(f"note: --all shows each game with its return, in {rows:,} rows")
    if lines:
        print("", *lines, sep="\n")
    return 0
