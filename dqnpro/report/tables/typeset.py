"""A table of results as Markdown, as LaTeX and in the terminal."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dqnpro.terminal import print_table

TEX = {character: f"\\{character}" for character in "&%$#_{}"}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "–": "--"}
TEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "-": "{-}", '"': r'\texttt{"}', "∞": r"$\infty$", "±": r"$\pm$"}
GREEK = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi
    psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega""".split()
TEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", GREEK, strict=True)}
TEX |= dict(zip("οΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "oABEZHIKMNOPTYX", strict=True))  # TeX has no names for those that look Latin
TEX |= {"ς": r"$\varsigma$", "ϵ": r"$\epsilon$", "ϕ": r"$\phi$", "\N{MICRO SIGN}": r"$\mu$"}


class Result(NamedTuple):
    """A cell with a number."""

    value: str  # such as 59.2 ± 29.6, or empty if there is none
    interval: str = ""
    remark: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, [self.value or "none", self.interval, self.remark]))


class Grid(NamedTuple):
    """A table as it is printed."""

    title: str
    rows: list[list[str | Result]]  # the first is the header
    footnotes: Sequence[str] = ()
    name_columns: int = 1  # these come first, and are aligned to the left

    def transposed(self, corner: str) -> "Grid":
        header, *rows = map(list, zip(*self.rows, strict=True))
        return self._replace(rows=[[corner, *header[1:]], *rows])


def decimals(mean: float, sd: float = math.nan) -> int:
    """Enough decimals for three digits of the mean, and for one of the deviation unless that is rounding error."""
    size = max(abs(mean), sd)
    if not size > 0:
        return 1
    for_spread = -math.floor(math.log10(sd)) if sd > 1e-6 * size else 0
    return max(0, 2 - math.floor(math.log10(size)), for_spread)


def with_interval(estimate: Sequence[float], digits: int = 2) -> Result:
    value, low, high = estimate
    interval = f"[{low:z.{digits}f}, {high:z.{digits}f}]" if high >= low else ""
    return Result("" if math.isnan(value) else f"{value:z.{digits}f}", interval)


def best_of(values: Sequence[float]) -> float | None:
    known = [value for value in values if not math.isnan(value)]
    return max(known) if len(known) > 1 else None


def with_best(estimates: dict[Any, Any], digits: int = 2) -> dict[Any, Result]:
    """Each estimate is a value, its low and its high."""
    best = best_of([value for value, *_ in estimates.values()])
    return {key: with_interval(x, digits)._replace(is_best=x[0] == best) for key, x in estimates.items()}


def print_grid(grid: Grid) -> None:
    header, *rows = (list(map(str, row)) for row in grid.rows)
    print(grid.title)
    print_table(header[: grid.name_columns], header[grid.name_columns :], rows)
    print()


def markdown_cell(cell: str | Result) -> str:
    if isinstance(cell, str):
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell.replace("\n", " "))
    return str(cell._replace(value=f"**{cell.value}**") if cell.is_best else cell)


def markdown(grid: Grid) -> str:
    header, *rows = (list(map(markdown_cell, row)) for row in grid.rows)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n\n".join([markdown_cell(grid.title), "\n".join(lines), *map(markdown_cell, grid.footnotes)])


def latex_cell(cell: str | Result) -> str:
    if isinstance(cell, str):  # in braces, or the line before would take a leading [ or * as its own
        return "{" + "".join(TEX.get(character, character) for character in cell) + "}"
    value = cell.value.replace("±", r"\pm")
    value = rf"\mathbf{{{value}}}" if cell.is_best else value
    interval = cell.interval and rf"{{\scriptsize ${cell.interval}$}}"  # so that a table fits a paper's column
    return str(cell._replace(value=value and f"${value}$", interval=interval))


def latex(grid: Grid) -> str:
    """A tabular for booktabs, with the title and the footnotes as its last lines."""
    header, *rows = (" & ".join(map(latex_cell, row)) + r" \\" for row in grid.rows)
    columns = ("l" * grid.name_columns).ljust(len(grid.rows[0]), "r")
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    for text in [grid.title, *grid.footnotes]:
        lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {latex_cell(text)}}} \\")
    return "\n".join([*lines, r"\end{tabular}"])
