"""Finds an agent, one of ours or a user's copy, and asks it what a launch needs to know."""

import functools
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.runs.algorithms import SCRIPTS
from dqnpro.runs.versions import checksum, version
from dqnpro.scripts import flags, imports
from dqnpro.scripts.children import Child, Result
from dqnpro.scripts.kept import ROOT, Code, digest_of, reads_own_path
from dqnpro.terminal import say


class Script(Child):
    """A loaded agent. A method raises BadInput if the agent refuses what it is given."""

    def __init__(self, path: Path, cwd: str, original: Path) -> None:
        super().__init__(path, cwd, original)
        self.name, loaded[path, cwd] = short_name(path), self  # so that it is closed even if it fails to load
        self.modules = self.call(imports.modules_of_script, self.source)
        self.read = functools.cache(Path.read_bytes)  # so that a version is that of the bytes which are kept
        self.flags = self.call(flags.flags_of)
        self.game = functools.cache(self.game)  # type: ignore[method-assign]

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        self.ask(function, *arguments)
        try:
            return self.answer()
        finally:
            say(*self.output.splitlines())

    def require(self, *names: str) -> None:
        """For a command that uses more of an agent than a launch does."""
        for name in names:
            if not self.call(hasattr, name):
                raise BadInput(f"{self.path} lacks {name}; `dqnpro upgrade` brings a copy of an older release forward")

    def game(self, name: str | None = None) -> str:
        """A game as the agent spells it, or its default game."""
        return self.call(flags.game_of, name)

    def settings(self, words: tuple[str, ...], game: str, **changes: Any) -> dict[str, Any]:
        """The flags that decide a run's result, as config.json has them."""
        return self.call(flags.settings_of, words, game, changes)

    def memory(self, words: tuple[str, ...], game: str, **changes: Any) -> tuple[int, float]:
        """The bytes that a run needs, and those that may be used on this machine."""
        return self.call(flags.memory_of, words, game, changes)

    def words(self, settings: dict[str, Any], game: str) -> tuple[str, ...]:
        """The flags that give a stored run's settings. Entries that are not the agent's flags are ignored."""
        return self.call(flags.words_for, settings, game)

    def code(self, games: Iterable[str], algorithm: str | None = None) -> Code:
        """What a launch on these games keeps. `sources` then has its bytes.

        An agent takes its algorithm's name from its file, so a run's script.py is kept under the name `algorithm`.
        """
        path = self.path.with_stem(Path(algorithm).name) if algorithm else self.path
        own, modules, environments = version(self.source), dict(self.modules), {}
        if self.modules:
            own += "." + self.version_of(self.modules)
        for package in sorted({game.rpartition(":")[0] for game in games} - {""}):
            files = self.call(imports.modules_of_environment, package)
            if files:
                modules |= files
                environments[package] = "x" + self.version_of(files)
        subfolder, cwd, own_sources = "", Path.cwd(), [self.source, *map(self.read, self.modules.values())]
        if cwd in path.parent.parents and any(map(reads_own_path, own_sources)):
            subfolder = str(path.parent.relative_to(cwd))
            modules |= {os.path.relpath(file, path.parent): file for file in modules.values() if cwd in file.parents}
        self.sources = {path.name: self.source} | {place: self.read(file) for place, file in modules.items()}
        digest, originals = digest_of(self.sources, subfolder), {place: str(file) for place, file in modules.items()}
        return Code(algorithm or self.name, str(path), digest, own, originals, environments, subfolder)

    def version_of(self, files: imports.Files) -> str:
        checksums = sorted({(file.name, checksum(self.read(file))) for file in files.values()})
        return f"{zlib.crc32(ascii(checksums).encode()):08x}"


def short_name(path: Path) -> str:
    return path.name.removesuffix(".py").removesuffix("_atari")


loaded: dict[tuple[Path, str], Script] = {}


def load_script(path: Path, cwd: str | None = None, original: Path | None = None) -> Script:
    """Each script is loaded once for each working folder, until close_scripts()."""
    cwd = cwd or os.getcwd()
    return loaded.get((path, cwd)) or Script(path, cwd, original or path)


def close_scripts() -> None:
    while loaded:
        loaded.popitem()[1].close()


def find_script(name: str, folder: Path = Path()) -> Script:
    """One of our agents by its short name, such as dqn_pro, or the script at this path, relative to `folder`."""
    ours = {short_name(Path(script)): ROOT / f"{script}.py" for script in SCRIPTS}
    path = ours.get(name, folder / name)
    if not path.is_file():
        raise BadInput(f"'{folder / name}' is neither an agent ({', '.join(sorted(ours))}) nor a file")
    return load_script(path.resolve())
