"""The values that a search tries."""

import math

from dqnpro.errors import BadInput
from dqnpro.study.model import Values
from dqnpro.study.values import config_name

DIMENSIONS = 64  # the scrambling depends on their number, so it is fixed, whatever is searched


def value_at(fraction: float, low: float, high: float, is_whole: bool) -> float:
    """Log-uniform, and rounded without leaving the range."""
    if 0.5 <= low < high < 1:  # as for a discount, what matters is the distance from 1
        value = round(1 - float(f"{(1 - low) * ((1 - high) / (1 - low)) ** fraction:.3g}"), 15)
        return min(max(value, low), high)
    value = low * (high / low) ** fraction
    if is_whole:
        return min(max(round(value), math.ceil(low)), math.floor(high))
    return min(max(float(f"{value:.3g}"), low), high)


def draw_trials(
    ranges: dict[str, tuple[float, float]], whole: set[str], dimensions: list[str], start: int, stop: int
) -> list[Values]:
    """Points of one Sobol sequence, in which each flag has a coordinate that is the same for all methods."""
    if start >= stop:
        return []
    for axis, (low, high) in ranges.items():
        if axis in whole and math.ceil(low) > math.floor(high):
            raise BadInput(f"{axis} takes whole numbers, and the range {low:g}:{high:g} has none")
    from scipy.stats import qmc  # slow to import, and only a new search needs it

    points = qmc.Sobol(DIMENSIONS, rng=0).random_base2(math.ceil(math.log2(stop)))[start:stop].tolist()
    places = {axis: dimensions.index(config_name(axis)) for axis in ranges}
    return [{axis: value_at(point[places[axis]], *ranges[axis], axis in whole) for axis in ranges} for point in points]
