"""The tables of --scores and --reference are read right, or refused."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dqnpro.errors import BadInput
from dqnpro.report.published.numerals import Cell, decimal_mark, value_of
from dqnpro.report.published.references import read_references
from dqnpro.report.published.scores import read_scores
from dqnpro.report.published.task_names import TaskNames
from dqnpro.runs.reader import try_run
from support.reports import fake_run

SCORES = {"DQN": [("Seaquest", 5286), ("Pong", -18.9)]}


def read(text, reader=read_scores, encoding="utf-8"):
    """What the reader makes of the text, in which " / " starts a new line, and the notes that it prints."""
    path, notes = Path("theirs.csv"), []
    path.write_bytes(text.replace(" / ", "\n").encode(encoding))
    runs = [try_run(fake_run(game=game), 1, ())[0] for game in ("Seaquest", "Pong")]
    return reader(path, TaskNames(runs), notes.append), "\n".join(notes)


@pytest.mark.parametrize(
    "text",
    [
        "method,game,score / DQN,Seaquest,5286 / DQN,Pong,-18.9",
        "\r\nGame ; SCORE;Agent\r\nseaquest;5,286;DQN\r\n;;\r\nALE/Pong-v5;-18.9;dqn\r\n",
        'game, DQN / Seaquest, "5,286" / PongNoFrameskip-v4, -18.9',
        "\tDQN\t / SEAQUEST\t5,286.0 ± 56\t / \t\t / Pong\t−18.9±1 / Alien\tn/a\t",
        "Game;DQN / Seaquest;5.286 / Pong;-18,9",
        "Game;DQN / Seaquest;5\xa0286,0 / Pong;-18,9",
        'Game,DQN / Seaquest,5286 / Pong,"-18,9"',
        "Game,DQN (± std) / Seaquest,5286 (±1310) / Pong,-18.9 (1.3)",
        ",game,DQN / 0,Seaquest,5286 / 1,Pong,-18.9",
        "Unnamed: 0,method,game,score / 7,DQN,Seaquest,5286 / 9,DQN,Pong,-18.9",
        "game,DQN / Seaquest,5.286k / Pong,–18.9*",
        "method,Seaquest,Pong / DQN,5286,-18.9",
        ",Seaquest,Pong / DQN,5286,-18.9",
        "Table 2: scores, as published /  / game,DQN / Seaquest,5286 / Pong,-18.9 / * a footnote",
        "Scores, 2015 / Exported;today / Game;DQN / Seaquest;5286 / Pong;-18,9",
        '"k" means thousands / game,DQN / Seaquest,5.286k / Pong,-18.9 / "DQN" is theirs',
        "sep=; / game;DQN / Seaquest;5286 / Pong;-18.9",
        "| game | DQN | / |---|---:| / | Seaquest | **5286** | / | Pong | -18.9 |",
        "method,game,score / ＤＱＮ\0,Seaquest,5286 / DQN,Pong,-18.9",
        "method,game,score ± std / DQN,Seaquest,5286 ± 3 / DQN,Pong,-18.9 +/- 1",
        "DQN,game / 5.286e3,Seaquest / -18.9,Pong",
    ],
)
def test_the_ways_to_write_one_table(text):
    scores, notes = read(text)
    assert scores == SCORES
    assert notes.removesuffix(", with decimal commas") == "theirs.csv: read DQN on 2 games"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ";\t")
def test_a_citation_in_the_header_in_any_encoding(separator, encoding):
    text = "Game;FR (Piché et al., 2023) / Seaquest;189.1k / Pong;–18.9 (±1.3)".replace(";", separator)
    assert read(text, encoding=encoding)[0] == {"FR (Piché et al., 2023)": [("Seaquest", 189_100), ("Pong", -18.9)]}


@pytest.mark.parametrize(
    "name",
    ["std", "#", "normalised", "DQN s.d.", "DQN_std", "DQN ±", "Normalized DQN (% Human)", "Rank", "source"]
    + ["eval_episodes"],
)
def test_a_column_that_is_no_method_is_left_out_with_a_note(name):
    scores, notes = read(f"game;DQN;{name} / Seaquest;5286;1 / Pong;-18.9;2")
    assert scores == SCORES and notes.endswith(f"left out: {name}")


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("Model,Game,Mean,Std / DQN,Seaquest,5286,310 / DQN,Pong,-18.9,1", "Std"),
        ("method,game,score,sd,runs,diverged / DQN,Seaquest,5286,310,3,0 / DQN,Pong,-18.9,,,0", "sd, runs, diverged"),
        ("method,game,score,source / DQN,Seaquest,5286,p. 3; top / DQN,Pong,-18.9,2015", "source"),
        (",Seaquest,Pong,Mean / DQN,5286,-18.9,7 / std,310,1,7", "std, Mean"),
        (",Seaquest,Pong / **DQN**,5286,-18.9 / Total,5286,-18.9", "Total"),
        ("game,DQN / Seaquest,5286 / Pong,-18.9 / Alien,3069 / Mean,12%", "Mean"),
    ],
)
def test_what_else_a_table_holds_is_named(text, left_out):
    scores, notes = read(text)
    assert scores == SCORES and notes.endswith(f"left out: {left_out}")


def test_seeds_and_missing_scores():
    scores, _ = read("game,seed,A,B / Pong,0,10,N/A / Pong,1,20,– / Seaquest,0,,300")
    assert scores == {"A": [("Pong", 10), ("Pong", 20)], "B": [("Seaquest", 300)]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Game;DQN / Seaquest;5.286", ["line 2", "write 5286 or 5.2860"]),
        ("Game\tDQN / Pong\t20 / Seaquest\t5,286", ["line 3", "write 5286 or 5.2860"]),
        ("Game;DQN / Seaquest;52.8 / Boxing;71,8", ["line 3", "71,8 and 52.8 (line 2)"]),
        ("method,game,score,source / DQN,Seaquest,5,286", ["line 2", "286, under source"]),
        ("method,game,score,origin / DQN,Pong,-18,9", ["line 2", "9, under origin"]),
        ("game,A,B,note / Seaquest,5,286.5,300", ["line 2", "300, under note"]),
        ("method,game,score / A,Pong,20 / A,Seaquest,1,234", ["line 3", "1,234, needs quotes"]),
        ("game,seed,A / Pong,0,10 / Pong,1,20 / Pong,mean,15 / Pong,std,7.07", ["line 4", "'mean'", "delete"]),
        ("game,seed,A / Pong,0,10 / Pong,1,20 / Pong,,15", ["line 4", "second score"]),
        ("game,A / Pong,1 / pong,2", ["line 3", "second score"]),
        ("game,A,A / Pong,1,2", ["line 2", "second score"]),
        ("Game,Mean,Std / Pong,1,2", ["line 1", "'Mean' does not name a method"]),
        ("game,0,1 / Pong,1,2", ["line 1", "'0' does not name a method"]),
        ("game,seed_0,seed_1 / Pong,1,2", ["line 1", "'seed_0' does not name a method"]),
        ("game,A, / Pong,1,2", ["line 1", "no method"]),
        ("game,A / Pong,1 / ,2", ["line 3", "no game"]),
        ("game,A,B / Pong,20", ["line 2", "2 cells"]),
        ("game,A / Pong,about 20", ["line 2", "'about 20'"]),
        ("game,A / Pong,10-20", ["line 2", "'10-20'"]),
        ("game,A / Pong,20²", ["line 2", "'20²'"]),
        ("game,A / Pong,1e999", ["line 2", "'1e999'"]),
        ("game,A / Pong,117%", ["line 2", "own points"]),
        ("game,A / Pong,20 / game,B / Seaquest,300", ["line 3", "one table"]),
        ('game,A,note / Pong,20,"open / Seaquest,300,', ["line 2", "quotes"]),
        ("Pong,20 / Seaquest,300", ["line 1", "no header"]),
        ("Pong,Seaquest / 20,300", ["line 1", "no names"]),
        ("algo,env_id,ep_rew_mean,eval_episodes / qr,Pong,20,300", ["none that is named score"]),
        ("method,game,best / A,Pong,1", ["method, game and score"]),
        ("method,game,mean,return / A,Pong,1,2", ["mean and return could both be the score"]),
        ("game,A / Alien,1", ["no score on any game", "Pong, Seaquest"]),
        ("game A / Pong 1", ["commas between cells"]),
        ("game,A", ["no score"]),
        ("", ["no score"]),
    ],
)
def test_a_table_that_could_be_misread_is_refused(text, words):
    with pytest.raises(BadInput, match="^theirs.csv") as refusal:
        read(text)
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_a_column_named_paper_holds_scores_unless_it_holds_text():
    assert read("game,Paper / Seaquest,5286 / Pong,-18.9")[0] == {"Paper": SCORES["DQN"]}
    assert read("game,DQN,Paper / Seaquest,5286,Mnih 2015 / Pong,-18.9,")[0] == SCORES


def test_a_score_far_below_random_play_gets_a_note():
    notes = read("game,DQN,std / Seaquest,5,286 / Pong,-21,0")[1]
    assert "DQN scores 5 on Seaquest, far below random play's 68.4" in notes and "on Pong" not in notes


def test_scores_that_look_normalised_get_a_note():
    assert "scores of A look normalised" in read("game,A / Pong,1.17")[1]
    _, notes = read("game,A,B / Pong,1.17,1.17 / Seaquest,12.4,5286")
    assert "scores of A look normalised" in notes and "scores of B" not in notes


@given(
    st.lists(st.tuples(st.integers(-(10**8), 10**8), st.integers(0, 3)), min_size=1, max_size=3),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), (" ", ",")]),
)
def test_numbers_in_any_one_convention_are_read_right_or_refused(numbers, marks):
    convention = str.maketrans(dict(zip(",.", marks, strict=True)))
    texts = [f"{digits / 10**places:,.{places}f}".translate(convention) for digits, places in numbers]
    cells = [Cell(Path("theirs.csv"), 1, text) for text in texts]
    try:
        values = [value_of(cell, decimal_mark(cells, ";"), "the score") for cell in cells]
    except BadInput as refusal:
        assert "could be" in str(refusal)
    else:
        assert values == [digits / 10**places for digits, places in numbers]


@pytest.mark.parametrize(
    "text",
    [
        "game,low,high / Seaquest,68.4,42054.7 / Alien,1,2",
        "sep=; / Our scale / ;Task;Human;Random / 0;seaquest;42.054,7;68,4",
    ],
)
def test_references_are_read_as_scores_are(text):
    references, notes = read(text, read_references)
    assert {task: reference[:2] for task, reference in references.items()} == {"Seaquest": (68.4, 42054.7)}
    assert "read Seaquest from 68.4 to 42054.7" in notes and "does not list Pong" in notes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("game,low,best / Pong,0,1", "game, low and high"),
        ("game,low,min,high / Pong,0,0,1", "low and min could both be"),
        ("game,low,high / Pong,1,1", "line 2: the high score of Pong, 1, must be greater"),
        ("game,low,high / Pong,,1 / Seaquest,0,1", "line 2: the low score must be a number"),
        ("game,low,high / Pong,0,1 / pong,0,2", "line 3: Pong has a second row"),
        ("game;low;high / Seaquest;68;42.054", "write 42054 or 42.0540"),
        ("game,low,high,source / Seaquest,68,42,054", "054, under source"),
        ("game,low,high / Alien,0,1", "no score on any game"),
    ],
)
def test_references_that_could_be_misread_are_refused(text, words):
    with pytest.raises(BadInput, match=words):
        read(text, read_references)
