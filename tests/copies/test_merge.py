"""Which edits the merge joins, and which it leaves to the user."""

import pytest

from dqnpro.scripts.merge import merge

LABELS = ("mine", "base", "ours")


def merged(*sides):
    """Each side has its lines between semicolons."""
    texts = (f"top;{side};end;".replace(";;", ";").replace(";", "\n") for side in sides)
    return merge(*texts, LABELS).replace("\n", ";").removeprefix("top;").removesuffix(";end;")


@pytest.mark.parametrize(
    ("one", "base", "other", "both"),
    [
        ("A;b;c", "a;b;c", "a;b;C", "A;b;C"),
        ("A", "a", "A", "A"),
        ("a;new", "a", "A", "A;new"),
        ("new;a", "a", "A", "new;A"),
        ("clip;pull", "pull", "", "clip"),
        ("first;a;last", "a", "A;B", "first;A;B;last"),
    ],
)
def test_edits_of_different_lines_are_joined(one, base, other, both):
    assert merged(one, base, other) == merged(other, base, one) == both


@pytest.mark.parametrize(
    ("one", "base", "other"),
    [
        ("A", "a", "B"),
        ("clip", "", "pull"),  # which comes first?
        ("a;new;b", "a;b", "A"),
        ("a;fix", "a", "A;fix"),  # it would be made twice
        ("with x:; a; new", "with x:; a", "if c:; with x:;  a"),  # the new line would leave the `with`
        ("not a;new", "a", "A"),
    ],
)
def test_other_edits_conflict(one, base, other):
    expected = f"<<<<<<< mine;{one};||||||| base;{base};=======;{other};>>>>>>> ours"
    assert merged(one, base, other) == expected.replace(";;", ";")
    assert "<<<<<<<" in merged(other, base, one)
