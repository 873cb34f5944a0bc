"""The checksum of a script."""

import pytest

from dqnpro.runs.versions import checksum

SOURCE = '''
def loss(x, *, scale=None, **more):
    """Half the square."""
    print(f"{x!r:>{scale}} κ {x=}", {**more, 1: b"2"}, x[1:, ...], u"\\N{SNOWMAN}")
    return x**2 / 2
'''


def test_it_is_the_same_under_every_python():
    assert checksum(SOURCE.encode()) == "xdfa1c2ce"  # as Python 3.11, 3.12 and 3.13 give it


@pytest.mark.parametrize(
    ("old", "new"),
    [("x**2 / 2", "(x ** 2\n / 2)  # why"), ("Half the", "The"), ('b"2"', "b'2'"), ("\n", "\r\n"), ("    ", "\t")],
)
def test_comments_and_layout_do_not_count(old, new):
    assert checksum(SOURCE.replace(old, new).encode()) == checksum(SOURCE.encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [("/ 2", "/ 2.0"), ("/ 2", "// 2"), ("None", "0"), ("[1:,", "[:1,"), ("κ", "τ"), ("!r", ""), ("def", "deaf")],
)
def test_any_other_edit_does(old, new):
    assert checksum(SOURCE.replace(old, new).encode()) != checksum(SOURCE.encode())
