"""OUT/search.json, in which the launcher tells the report how a search stands.

OUT/search.json
OUT/trials/METHOD/GAME__SEED/    the runs of each trial
OUT/tuned/METHOD/GAME__SEED/     the test runs of each method's best trial
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from dqnpro.errors import BadInput
from dqnpro.files import write_json

FORMAT = 1


@dataclass
class TrialRecord:
    values: dict[str, int | float]  # by the flag's name in config.json
    folder: str
    state: str = "unfinished"
    scores: dict[str, float] = field(default_factory=dict)  # by game
    score: float | None = None


@dataclass
class MethodRecord:
    """A method that is tuned apart on several sets of games has a record for each. No games means all of them."""

    name: str
    ranges: dict[str, tuple[float, float]]
    trials: list[TrialRecord]  # none if it is not tuned
    chosen: int | None  # the index of the best trial, once all have ended
    test_folder: str | None
    tune_games: list[str] = field(default_factory=list)
    test_games: list[str] = field(default_factory=list)


@dataclass
class SearchRecord:
    methods: list[MethodRecord] = field(default_factory=list)
    dimensions: list[str] = field(default_factory=list)  # the searched flags, in the order of their Sobol coordinates
    tune_games: list[str] = field(default_factory=list)
    tune_seeds: list[int] = field(default_factory=list)

    @classmethod
    def read(cls, out: Path) -> "SearchRecord":
        """An empty record if the folder has none."""
        path = out / "search.json"
        try:
            content = json.loads(path.read_bytes())
            if content["format"] == FORMAT:
                return TypeAdapter(cls).validate_python(content)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except (ValueError, KeyError, TypeError):
            pass
        raise BadInput(f"{path} is not the record of a search in format {FORMAT}; restore it, or use another --out")

    def write(self, out: Path) -> None:
        write_json(out / "search.json", {"format": FORMAT, **asdict(self)})
