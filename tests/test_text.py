"""A user's file reads the same in each encoding that editors and spreadsheets write."""

import pytest

from dqnpro.errors import BadInput
from dqnpro.files import read_text

WESTERN = ["", "seeds = 3\n", "Game;Piché\r\nPong;–3 ± 1\r\n", "±,±±,–,–\n1±1,2±2\n", "Pong,1\xa0234\n" * 500 + "é"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(text, encoding) for text in WESTERN for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")]
    + [("g,κ\nPong,−3±1\n", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")],
    ids=lambda value: ascii(value[:12]),
)
def test_text_is_read_as_it_was_saved(tmp_path, text, encoding):
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_a_file_that_is_not_text_is_refused(tmp_path):
    (path := tmp_path / "scores.xlsx").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    with pytest.raises(BadInput, match="scores.xlsx is not a text file"):
        read_text(path)
