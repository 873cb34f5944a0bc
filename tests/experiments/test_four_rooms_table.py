"""Four Rooms' results.csv, as people edit and save it."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import four_rooms_fr as rooms
from four_rooms_fr import Run

RESULTS = Path("results.csv")
HEADER = "method,gamma,epsilon,kappa,c,period,seed,return,q_error"
ROW = "fr,0.99,0.5,0.7,,4,1,0.25,inf"
STORED = {Run("fr", 0.99, 0.5, 0.7, None, 4, 1): (0.25, np.inf)}
NEW = {Run("dql", 0.9, 0.5, None, None, None, 0): (-1.1334000000000009, 0.0022108308932957616)}


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}\n,,,,,,,,\n",
        f"\ufeff\n{HEADER}\r\n\r\n{ROW},,\r\n",
        f"{HEADER}\nFR , 0.99,5E-01,0.7, ,4.0,1.0,0.25,inf",
        f",{HEADER.title()},note\n0,{ROW}\n",
        ",".join(HEADER.split(",")[::-1]) + "\n" + ",".join(ROW.split(",")[::-1]),
        f"{HEADER}\n{ROW}\n{ROW}\n",
        f"{HEADER}\r{ROW}\r".replace(",4,", ",4E+00,"),
        f"{HEADER}\n{ROW}".replace(",", ";"),
        f"{HEADER}\n{ROW}".replace(",", "\t"),
        f"{HEADER};my note\r\n{ROW}".replace(",", ";") + ";good, so far",
        f",{HEADER}\n0,{ROW}".replace(",", "\t"),
        f"{HEADER},my 'best' runs\n{ROW},yes",
    ],
)
def test_results_as_a_spreadsheet_saves_them_are_read_and_extended(text):
    RESULTS.write_bytes(text.encode())
    assert rooms.read_results(RESULTS) == STORED
    rooms.add_results(RESULTS, NEW)
    assert rooms.read_results(RESULTS) == STORED | NEW


@pytest.mark.parametrize("text", ["", "\n", ",,,\n", HEADER])
def test_a_table_may_be_empty(text):
    RESULTS.write_text(text)
    assert rooms.read_results(RESULTS) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\n{ROW}".replace(",", ";").replace(".", ","), "line 2 has '0,99' as its gamma .*decimal commas"),
        (f"{HEADER}\n{ROW}".replace(",", "\t").replace(".", ","), "line 2 .*decimal commas"),
        (f"\n{HEADER}\n\n{ROW}".replace("fr,", "rf,"), "line 4 has 'rf' as its method"),
        (f"My results,,,,,,,,\n{HEADER}\n{ROW}", "line 1 has 0 columns named method"),
        (f"sep=,\n{HEADER}\n{ROW}", "starts with its header"),
        (f"{HEADER},seed\n{ROW},2", "line 1 has 2 columns named seed"),
        (f"{HEADER}\n{ROW}".replace("0.25", '"0,25"'), "line 2 has '0,25' as its return .*decimal commas"),
        (f"{HEADER}\n{ROW}".replace("0.25", "0,25"), "line 2 has more cells .*decimal commas"),
        (f"{HEADER}\n{ROW}".replace(",4,", ",4.5,"), "line 2 has '4.5' as its period"),
        (f"{HEADER}\n{ROW}".replace(",,", ",NaN,"), "line 2 has 'NaN' as its c"),
        (f"{HEADER}\n{ROW}".replace(",inf", ""), "line 2 has '' as its q_error"),
        (f"{HEADER}\n{ROW}\nTotal,,,,,,,0.25,", "line 3 has 'Total' as its method"),
        (f"{HEADER}\n{ROW}\n{ROW.replace('0.25', '0.5')}", "line 3 repeats"),
        (f'{HEADER},note\n{ROW},"open\n{ROW},', "closes every quote"),
    ],
)
def test_other_results_are_refused_with_the_cause_and_left_alone(text, cause):
    RESULTS.write_text(text)
    with pytest.raises(rooms.BadInput, match=cause):
        rooms.add_results(RESULTS, NEW)
    assert RESULTS.read_text() == text


def test_a_users_columns_move_to_the_right_and_keep_their_bytes():
    notes = b'"caf\xe9, ""best""\nso far",007,NA'  # not UTF-8, as Excel saves it
    RESULTS.write_bytes(f"Note,Note,,{HEADER}\n".encode() + notes + f",{ROW}".encode())
    rooms.add_results(RESULTS, NEW)
    header, old, new, _ = RESULTS.read_bytes().split(b"\r\n")
    assert (header, old) == (f"{HEADER},Note,Note,".encode(), f"{ROW},".encode() + notes)
    assert new == b"dql,0.9,0.5,,,,0,-1.1334000000000009,0.0022108308932957616,,,"


@settings(max_examples=60)
@given(st.lists(st.text("a0.,;\t\"' \r\n#é\\"), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_no_rewrite_changes_a_cell(notes, separator):
    rows = [[*HEADER.split(","), "note"]]
    rows += [["FR ", "0.990", "5E-01", "1", "", "4.0", str(i), "0.10", "inf", note] for i, note in enumerate(notes)]
    with RESULTS.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    other_scores = dict.fromkeys(rooms.read_results(RESULTS), (0.0, 0.0))
    rooms.add_results(RESULTS, other_scores | NEW)
    with RESULTS.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[:-1] == rows
