"""The study in docs/diagnostics.md comes from its stored data."""

import evidence
import pandas as pd

from dqnpro.report.runs import DIAGNOSTICS
from support.agents import ROOT


def test_the_table():
    runs, curves = (pd.read_csv(ROOT / "docs/data/diagnostics" / name) for name in ("runs.csv", "curves.csv"))
    means = curves[curves.step > 10_000].pivot_table("value", "run", "metric").join(runs.set_index("run"))
    lines = []
    for name, digits in [*zip(DIAGNOSTICS, (1, 2, 2, 2, 2), strict=True), ("score", 0)]:
        column = name if name == "score" else f"diagnostics/{name}"
        dqn, pro, fr = (means[column][means.method == method].to_numpy() for method in ("DQN", "DQNPro", "FR"))
        assert len(dqn) == len(pro) == len(fr) == 5
        cells = [evidence.with_margin(dqn, digits), *(evidence.lead_over(dqn, x, digits) for x in (pro, fr))]
        lines.append(f"{' | '.join(cells)} |".replace("-", "−"))
    page = (ROOT / "docs/diagnostics.md").read_text()
    assert [line for line in lines if line not in page] == []
