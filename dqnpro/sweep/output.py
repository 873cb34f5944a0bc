"""Results and messages. Paths go out as the bytes that they are, and a sweep outlives whatever reads its output."""

import contextlib
import os


def say(*lines: str, descriptor: int = 2) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(os.fsencode("".join(f"{line}\n" for line in lines)))


def show(*results: str) -> None:
    say(*results, descriptor=1)
