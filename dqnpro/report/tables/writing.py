"""Which tables a report writes and prints."""

from pathlib import Path

import pandas as pd

from dqnpro.report.contents import Contents
from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import by_protocol, on_scale, with_results
from dqnpro.report.tables import grids, results
from dqnpro.report.tables.ablation import ablations
from dqnpro.report.tables.typeset import Grid, latex, markdown, print_grid
from dqnpro.runs.references import HUMAN, MEANINGS
from dqnpro.runs.sheets import write_csv
from dqnpro.terminal import Note


class Tables:
    def __init__(self, contents: Contents, scoring: dict[str, object], compute: str) -> None:
        """`scoring` holds the columns that say how the runs were scored, if not by their final score."""
        self.score_name, self.compute = contents.score_name, compute
        tuned = [method for method in contents.methods if method.choice]
        self.choices = [f"{x.name}: {x.choice}, chosen from {x.tuning.trials} trials." for x in tuned]
        self.summary = results.summary_table(contents.aggregated)
        self.scores = results.scores_table(contents.scored + contents.published)
        self.chances = results.chances_table(comparisons(contents.scored))
        self.trials = results.search_table(contents.trials)
        frames = {
            "summary.csv": self.summary,
            "scores.csv": self.scores,
            "improvement.csv": results.improvement_table(contents.scored),
            "gain.csv": results.gain_table(contents.scored),
            "difference.csv": results.difference_table(contents.scored),
        }
        if two_way := ablations(contents.scored, self.score_name):
            frames["ablation.csv"] = pd.concat(two_way)
        files = {name: table.assign(**scoring) for name, table in frames.items()}
        files |= {"search.csv": self.trials, "compute.txt": compute}
        shared = {"summary": self.main_grids(contents), "ablation": list(map(grids.ablation_grid, two_way))}
        for suffix, typeset in (("md", markdown), ("tex", latex)):
            for name, own in (shared | {"scores": self.score_grids(is_narrow=typeset is latex)}).items():
                files[f"{name}.{suffix}"] = "\n\n".join(map(typeset, own))
        self.files: dict[str, pd.DataFrame | str] = {name: content for name, content in files.items() if len(content)}

    def main_grids(self, contents: Contents) -> list[Grid]:
        protocols = by_protocol(contents.aggregated).values()
        parts = [with_results(on_scale(methods, scale)) for methods in protocols for scale in [*MEANINGS, ""]]
        made = [grids.main_grid(methods, self.score_name) for methods in parts if methods]
        return [grid for grid in made if len(grid.rows[0]) > 1]

    def score_grids(self, is_narrow: bool) -> list[Grid]:
        grid = grids.scores_grid(self.scores, self.score_name, is_narrow)
        if self.scores.method.nunique() > max(4, self.scores.game.nunique()):  # too many to fit across a page
            grid = grid.transposed("method")
        return [grid._replace(footnotes=[*grid.footnotes, *self.choices])] if len(self.scores) else []

    def write(self, out: Path, note: Note) -> None:
        for name, content in self.files.items():
            if isinstance(content, pd.DataFrame):
                write_csv([content.columns, *content.to_numpy(object, na_value=None)], out / name)
                continue
            (out / name).write_text(f"{content}\n", encoding="utf-8")
            letters = "".join(sorted(letter for letter in set(content) if not letter.isascii()))
            if letters and name.endswith(".tex"):
                note(f"{name} holds {letters}, which may need XeLaTeX and a font that has them; or use --rename")

    def print(self) -> None:
        """The aggregates, the raw scores and the comparisons. A search that has no test runs yet shows its trials."""
        summary, scores = self.summary, self.scores
        for scale, rows in summary[summary.scale != ""].groupby("scale", sort=False):
            print_grid(grids.aggregates_grid(rows, scale, self.score_name))
        # Atari has up to 57 games, whose raw scores are easier to read in scores.md.
        if len(scores) and (scores.game.nunique() <= 5 or (summary.scale != HUMAN).any()):
            grid = grids.scores_grid(scores, self.score_name)
            print_grid(grid.transposed("method") if scores.method.nunique() >= scores.game.nunique() else grid)
        if len(self.chances):
            print_grid(grids.chances_grid(self.chances))
        if scores.empty and len(self.trials):
            print_grid(grids.trials_grid(self.trials))
        if summary.mean_low.notna().any() or self.chances.probability_low.notna().any():
            print(grids.BRACKETS)
        for line in [*grids.key_to_truncation(scores), *self.choices, *self.compute.splitlines()]:
            print(line)
