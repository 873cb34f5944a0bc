"""The code that a launch keeps, and that its runs execute. It is an ordinary folder.

OUT/code/DIGEST/my_agent.py    the script
OUT/code/DIGEST/helper.py      the user's modules that it, or its environments, import
OUT/code/DIGEST/maze.txt       links to whatever else lies beside the originals, if the code may look there

Such code may also look upwards, as for ../data. So if it is in a subfolder of the working folder, its copy is too.
"""

import functools
import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.folder import SCRIPT

ROOT = Path(__file__).resolve().parents[2]  # the folder of our agents, in a checkout and in a wheel
Sources = dict[str, bytes]  # by place in the kept folder


@dataclass(frozen=True)
class Code:
    """A script and its modules, as they were when they were launched."""

    name: str
    path: str  # of the original
    digest: str = ""  # of the bytes, which names the kept folder
    version: str = ""  # of the script and what it imports, without comments; see dqnpro.runs.versions
    modules: dict[str, str] = field(default_factory=dict)  # the originals' paths, by place in the kept folder
    environments: dict[str, str] = field(default_factory=dict)  # the version of each environment's modules
    subfolder: str = ""  # of the kept folder, which holds the script and its modules
    is_agent: bool = True  # a study of version 0.4 may hold other scripts, which resume without being checked

    def copy_in(self, out: Path) -> Path:
        return out / "code" / self.digest / self.subfolder / Path(self.path).name

    def versions(self, game: str | None = None) -> dict[str, str]:
        """Those of the script and of this game's environment, or of all environments."""
        used = [package for package in self.environments if game is None or package == game.rpartition(":")[0]]
        return {SCRIPT: self.version} | {package: self.environments[package] for package in used}


def digest_of(sources: Sources, subfolder: str = "") -> str:
    return hashlib.sha256(f"{subfolder}{sorted(sources.items())}".encode(errors="replace")).hexdigest()[:12]


def check_unchanged(code: Code, out: Path) -> None:
    copy = code.copy_in(out)
    sources = {place: (copy.parent / place).read_bytes() for place in [copy.name, *code.modules]}
    as_in_0_4 = hashlib.sha256(sources[copy.name]).hexdigest()[:12]
    if code.digest not in (digest_of(sources, code.subfolder), as_in_0_4):
        raise BadInput(f"{copy.parent} has been changed since the study kept it. Restore it, and edit the original")


def keep(code: Code, sources: Sources, out: Path) -> None:
    """Writes any sources, and links the data files to where the originals are now."""
    copy = code.copy_in(out)
    for place, source in sources.items():
        write_file(copy.parent / place, source)
    originals = {Path(os.path.normpath(copy.parent / place)): Path(x) for place, x in code.modules.items()}
    originals[copy] = Path(code.path)
    looking = [kept for kept in originals if reads_own_path(kept.read_bytes())]
    for kept, original in originals.items():
        if kept in looking or kept.parent != copy.parent:  # a package may hold anything
            for kept_folder, folder in zip(kept.parents, original.parents, strict=False):
                link_entries(folder, kept_folder, out)
                if not looking or kept_folder.name != folder.name:
                    break


@functools.cache
def our_lines() -> set[bytes]:
    return set((ROOT / "dqn_gym.py").read_bytes().splitlines())


def reads_own_path(source: bytes) -> bool:
    """Without links, a study's folder can be copied by a tool that follows them, such as scp."""
    added = b"\n".join(set(source.splitlines()) - our_lines())
    return bool(re.search(rb"__file__|\bSCRIPT\b|sys\.(argv|path)|inspect\.", added))


def link_entries(original: Path, kept: Path, out: Path) -> None:
    for entry in original.glob("*"):
        link, target = kept / entry.name, os.path.relpath(entry, kept)
        if link.is_symlink() and os.readlink(link) != target:  # the study has moved
            link.unlink()
        holds_study = out.is_relative_to(os.path.realpath(entry))
        if not (os.path.lexists(link) or entry.name.startswith((".", "__pycache__")) or holds_study):
            link.symlink_to(target)
