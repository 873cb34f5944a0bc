"""Finds the agent, and its version, that a user's script was copied from."""

import re
from functools import cache
from itertools import pairwise

from dqnpro.runs.history import Original, originals


@cache
def letters(text: str) -> str:
    """What a formatter leaves as it is."""
    return re.sub(r"\W+", "", text)


def find_parent(text: str) -> Original | None:
    """The version that the script differs from least, or None if it has less than half of any.

    A version gains a point for each two neighbouring lines that the script has too, and loses one for any other two.
    """
    all_letters, lines = letters(text), set(text.splitlines(keepends=True))
    point = cache(lambda first, second: 1 if first + second in all_letters else -1)
    scores = [sum(point(*pair) for pair in pairwise(filter(None, map(letters, x.lines)))) for x in originals()]
    best = max(scores)
    if best <= 0:
        return None
    # Versions that differ only in punctuation tie. If their exact lines tie too, take a released one, and the newest.
    tied = [original for original, score in zip(originals(), scores, strict=True) if score == best]
    return min(reversed(tied), key=lambda original: (len(lines ^ set(original.lines)), not original.is_released))
