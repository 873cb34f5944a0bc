"""`dqnpro upgrade` and `dqnpro port`, on copies as researchers keep them."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

from dqnpro.__main__ import main
from dqnpro.commands import upgrade
from dqnpro.runs.history import current, originals
from dqnpro.scripts.parent import find_parent

ROOT = Path(__file__).parents[2]
MINE = Path("mine.py")
ORIGINALS = {str(original): original for original in originals()}
OLD, TODAY = ORIGINALS["dqn_gym.py of 0.3.0"].source, current()["dqn_gym"].source
OLD_RECIPES = [
    pytest.param(f"{agent} of {path.stem}", diff, id=f"{path.stem}-{number}")
    for path in sorted(ROOT.glob("tests/data/recipes/*.diff"))
    for number, (agent, diff) in enumerate(re.findall(r"--- (\S+)\n((?:[^-].*\n|-[^-].*\n|-\n)+)", path.read_text()))
]
CLIPPING = """@@ Args @@
+    max_norm: float = 10.0
     gamma: Fraction = 0.99
@@ Agent.update @@
         loss.backward()
+        nn.utils.clip_grad_norm_(self.weights, self.args.max_norm)
"""


def edited(text, diff="@@ Agent @@\n+# κ, my idea\n class Agent:\n"):
    for hunk in re.split(r"@@ .* @@\n", diff)[1:]:
        old, new = ("".join(x[1:] for x in hunk.splitlines(keepends=True) if x[0] != other) for other in "+-")
        assert text.count(f"\n{old}") == 1
        text = text.replace(f"\n{old}", f"\n{new}")
    return text


def edits(before, after):
    """The lines that were added, and those that were deleted."""
    old, new = Counter(before.splitlines()), Counter(after.splitlines())
    return new - old, old - new


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def dqnpro(capfd):
    def run(words):
        status = main(words.split())
        return status, "".join(capfd.readouterr())

    return run


@pytest.fixture
def refused(dqnpro):
    def run(words):
        before = files()
        status, printed = dqnpro(words)
        assert status == 2 and printed.startswith("error: ") and files() == before
        return printed

    return run


@pytest.mark.parametrize(("parent", "diff"), OLD_RECIPES)
def test_a_recipe_of_an_earlier_release_keeps_its_edits_and_gains_ours(dqnpro, parent, diff):
    old = ORIGINALS[parent]
    MINE.write_text(copy := edited(old.source, diff))
    status, printed = dqnpro("upgrade mine.py")
    assert status == 0 and f"a copy of {parent}," in printed
    assert edits(current()[old.agent].source, MINE.read_text()) == edits(old.source, copy)


def test_the_parent_of_an_edited_copy_may_be_from_between_releases():
    for original in originals()[3:149:13]:
        assert find_parent(edited(original.source)).lines == original.lines


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")]
)
def test_an_upgrade_keeps_the_old_bytes_the_line_endings_and_the_mode(dqnpro, encoding, newline):
    MINE.write_bytes(saved := edited(OLD).replace("\n", newline).encode(encoding))
    MINE.chmod(0o750)
    assert dqnpro("upgrade mine.py")[0] == 0
    assert files() == {MINE: edited(TODAY).replace("\n", newline).encode(), Path("mine.py.1.orig"): saved}
    assert MINE.stat().st_mode & 0o777 == 0o750


def test_a_link_stays_a_link_and_no_backup_is_overwritten(dqnpro):
    Path("link.py").symlink_to(MINE)
    for text in (OLD, edited(OLD)):
        MINE.write_text(text)
        dqnpro("upgrade link.py")
    assert [Path(f"mine.py.{number}.orig").read_text() for number in (1, 2)] == [OLD, edited(OLD)]
    assert Path("link.py").is_symlink() and MINE.read_text() == edited(TODAY)


@pytest.mark.parametrize("text", [TODAY, edited(TODAY)], ids=["ours", "edited"])
def test_a_copy_that_is_up_to_date_is_left_alone(dqnpro, text):
    MINE.write_text(text)
    status, printed = dqnpro("upgrade mine.py")
    assert status == 0 and "is up to date" in printed and files() == {MINE: text.encode()}


def test_a_conflict_is_marked_and_must_be_resolved_first(dqnpro, refused):
    line = next(line for line in OLD.splitlines() if line not in TODAY and OLD.count(line) == 1)
    MINE.write_text(OLD.replace(line, f"{line}  # mine"))
    status, printed = dqnpro("upgrade mine.py")
    lines = MINE.read_text().splitlines()
    assert status == 1 and f"at these lines: {lines.index('<<<<<<< mine.py') + 1}." in printed
    assert f"{line}  # mine" in lines and "||||||| dqn_gym.py of 0.3.0" in lines
    assert "markers of a conflict" in refused("upgrade mine.py")
    assert "markers of a conflict" in refused("port mine.py --to dqn --out new.py")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "no copy"),
        ((ROOT / "four_rooms_fr.py").read_bytes(), "no copy"),
        (bytes(range(256)), "not a text file"),
        (ast.unparse(ast.parse(OLD)).encode(), "dqn_gym.py of 0.3.0 that a formatter has rewritten"),
        (OLD.replace("    ", "\t").encode(), "dqn_gym.py of 0.3.0 that a formatter has rewritten"),
    ],
    ids=["empty", "another", "binary", "unparsed", "tabs"],
)
def test_what_cannot_be_merged_is_refused(refused, content, reason):
    MINE.write_bytes(content)
    assert reason in refused("upgrade mine.py")


def test_git_is_asked_for(refused, monkeypatch):
    MINE.write_text(OLD)
    monkeypatch.setenv("PATH", "")
    assert "needs git" in refused("upgrade mine.py")


@pytest.mark.parametrize(
    ("script", "beside"),
    [("run/script.py", "run/config.json"), ("run/script-9.py", "run/config.json"), ("code/0a/mine.py", "launches")],
)
def test_the_record_of_what_ran_can_be_ported_but_not_changed(dqnpro, refused, script, beside):
    Path(script).parent.mkdir(parents=True)
    Path(script).write_text(edited(OLD))
    Path(beside).touch()
    assert "the record of the code that ran" in refused(f"upgrade {script}")
    assert dqnpro(f"port {script} --to dqn_gym --out mine.py")[0] == 0 and MINE.read_text() == edited(TODAY)


NOTES = """# Changelog
## 0.10.0
### Results to redo
- **Any agent.** Why.
- **`dqn_atari.py` or `dqn_gym.py`.** Why.
- **`dqn_atari.py`.** Why.
### The agents
- **No result.**
## 0.4.0
### Results to redo
- **Mended in 0.4.**
## 0.3.0
### Results to redo
- **Mended in 0.3.**
"""


@pytest.mark.parametrize(
    ("parent", "earlier"),
    [("of 0.4.0", []), ("from before 0.4.0", ["0.4.0: Mended in 0.4"]), ("of 0.3.0", ["0.4.0: Mended in 0.4"])],
)
def test_the_results_to_redo_are_those_since_the_copy_was_taken(monkeypatch, parent, earlier):
    monkeypatch.setattr(upgrade, "CHANGELOG", Path("notes.md"))
    Path("notes.md").write_text(NOTES)
    titles = [title.strip() for title in upgrade.results_to_redo(ORIGINALS[f"dqn_gym.py {parent}"])]
    assert titles == ["0.10.0: Any agent", "0.10.0: `dqn_atari.py` or `dqn_gym.py`", *earlier]


def test_every_result_to_redo_has_a_title_on_one_line():
    sections = re.findall(r"### Results to redo\n(.*?)\n#", upgrade.CHANGELOG.read_text(), re.DOTALL)
    entries = re.findall(r"^- .*", "".join(sections), re.MULTILINE)
    assert entries and all(re.match(r"- \*\*.+\*\*", entry) for entry in entries)


@pytest.mark.parametrize("name", ["dqn_atari", "dqn_pro", "dqn_fr_atari.py"])
def test_a_new_flag_and_an_edit_to_update_go_from_gym_to_atari(dqnpro, name):
    MINE.write_text(copy := edited(TODAY, CLIPPING))
    agent = current()[name.removesuffix(".py").removesuffix("_atari") + "_atari"]
    assert dqnpro(f"port mine.py --to {name} --out new.py")[0] == 0
    assert files() == {MINE: copy.encode(), Path("new.py"): edited(agent.source, CLIPPING).encode()}


@pytest.mark.parametrize("name", current())
def test_a_port_says_where_a_prioritised_agent_samples(dqnpro, name):
    MINE.write_text(edited(TODAY))
    printed = dqnpro(f"port mine.py --to {name} --out new.py")[1]
    assert ("samples in prioritised_update" in printed) == (name in ("dqn_per_atari", "rainbow_pro_atari"))


def test_two_networks_conflict(dqnpro):
    MINE.write_text(current()["dqn_atari"].source.replace("512", "256"))
    assert dqnpro("port mine.py --to dqn_gym --out new.py")[0] == 1
    assert re.search(r"<<<<<<< mine.py\n.*256.*>>>>>>> dqn_gym.py of", Path("new.py").read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("mine.py --to dqn --out mine.py", "mine.py exists"),
        ("mine.py --to dqn --out .", "exists"),
        ("mine.py --to rainbow --out new.py", "rainbow_pro_atari"),
        ("typo.py --to dqn --out new.py", "typo.py"),
    ],
)
def test_a_port_with_a_mistake_writes_nothing(refused, words, reason):
    MINE.write_text(TODAY)
    assert reason in refused(f"port {words}")
