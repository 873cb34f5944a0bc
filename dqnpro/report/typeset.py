"""The table of raw scores, in Markdown and in LaTeX."""

import math
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from dqnpro.runs.references import DEFAULT_TIME_LIMIT

TEX = {character: f"\\{character}" for character in "&%$#_{}"}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
TEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "-": "{-}", '"': r'\texttt{"}', "∞": r"$\infty$", "ε": r"$\varepsilon$"}
TEX["–"] = "--"
GREEK = """alpha beta gamma delta zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega
    Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega""".split()
TEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK, strict=True)}


def decimals(mean: float, sd: float = math.nan) -> int:
    """Enough decimals for three digits of the mean, and for one of the deviation unless that is rounding error."""
    size = max(abs(mean), sd)
    if not size > 0:
        return 1
    for_spread = -math.floor(math.log10(sd)) if sd > 1e-6 * size else 0
    return max(0, 2 - math.floor(math.log10(size)), for_spread)


def mean_and_spread(row: Any, sign: str) -> str:
    return f" {sign} ".join(f"{x:.{decimals(row.score, row.sd)}f}" for x in (row.score, row.sd) if not math.isnan(x))


def laid_out(scores: pd.DataFrame, cell: Callable[[Any], str], escape: Callable[[str], str]) -> list[list[str]]:
    """A header, and then a row for each game with a cell for each method."""
    cells = {(row.game, row.method): cell(row) for row in scores.itertuples()}
    methods = list(scores.method.unique())
    rows = [[escape(game), *(cells.get((game, x), "") for x in methods)] for game in sorted(set(scores.game))]
    return [["game", *map(escape, methods)], *rows]


def transposed(grid: list[list[str]]) -> list[list[str]]:
    """With a row for each method."""
    (_, *games), *rows = zip(*grid, strict=True)
    return [["method", *games], *map(list, rows)]


def caveats(row: Any) -> list[str]:
    """What a reader must know about the runs behind a row of a table."""
    episodes = "1 episode" if row.hit_step_limit == 1 else f"{row.hit_step_limit} episodes"
    words = [f"{row.diverged} diverged"] if row.diverged else []
    words += [f"{row.unfinished} unfinished"] if row.unfinished else []
    return words + ([f"{episodes} truncated"] if row.hit_step_limit else [])


def key_to_truncation(scores: pd.DataFrame) -> list[str]:
    limit = f"the default limit of {DEFAULT_TIME_LIMIT:,} steps"
    return [f"Truncated episodes reached {limit}."] if scores.hit_step_limit.any() else []


def plain_cell(row: Any) -> str:
    count = "" if pd.isna(row.runs) else f" ({', '.join([f'n={row.runs}', *caveats(row)])})"
    return (mean_and_spread(row, "±") or "none") + count


def title(score_name: str) -> str:
    return f"Raw {score_name}: mean ± standard deviation over n seeds."


def markdown(scores: pd.DataFrame, score_name: str, remarks: list[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text.replace("\n", " "))

    head, *rows = laid_out(scores, plain_cell, escape)
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    lines += [f"\n{escape(remark)}" for remark in key_to_truncation(scores) + remarks]
    return "\n".join([title(score_name), "", *lines, ""])


def latex(scores: pd.DataFrame, score_name: str, remarks: list[str]) -> str:
    """A tabular for booktabs, with last lines that explain its cells."""
    same_count = scores.runs.nunique() == 1 and not scores.unfinished.any()

    def cell(row: Any) -> str:
        value = mean_and_spread(row, r"\pm") or r"\mathrm{none}"
        marks = [r"\dagger"] if row.diverged else []
        words = [] if same_count or pd.isna(row.runs) else [str(row.runs)]
        words += caveats(row._replace(diverged=0))
        return f"${'^'.join([value, *marks])}$" + (f" ({', '.join(words)})" if words else "")

    def escape(text: str) -> str:  # in braces, or the line before would take a leading [ or * as its own
        return "{" + "".join(TEX.get(character, character) for character in text) + "}"

    grid = laid_out(scores, cell, escape)
    if scores.method.nunique() > max(4, scores.game.nunique()):  # too many methods to fit across a page
        grid = transposed(grid)
    head, *rows = (" & ".join(row) + r" \\" for row in grid)
    key = r"Mean $\pm$ s.d.\ over " + (f"$n = {scores.runs.max()}$ seeds." if same_count else "($n$) seeds.")
    key += r" $^\dagger$Some runs diverged." if scores.diverged.any() else ""
    footer = [escape(f"Raw {score_name}."), key, *map(escape, key_to_truncation(scores) + remarks)]
    columns = len(grid[0])
    lines = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", head, r"\midrule", *rows, r"\bottomrule"]
    lines += [rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {text}}} \\" for text in footer]
    return "\n".join([*lines, r"\end{tabular}", ""])
