# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib>=3.9", "numpy>=2,<3", "tqdm>=4.66", "tyro>=1.0,<2"]
# ///
"""Where linear TD diverges with no lagging network (TD), a target network (TN), FR, and the proximal step (Pro).

Section 4.1 of Piché et al., "Bridging the Gap Between Target Networks and Functional Regularization" (TMLR 2023).
There are no rewards, so the true weights are 0 and the weights are the error. Pro's disk is in neither paper.

    python two_state_mdp.py --gamma 0.95 0.995 0.9995
"""

import functools
import itertools
import json
import math
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TextIO

import matplotlib
import numpy as np
import tyro
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from tqdm import tqdm

METHODS = {"td": "TD", "tn": "TN", "fr": "FR", "pro": "Pro"}


def whole(number: Any) -> Any:
    """1e4 as 10000. A number that is not whole stays as it is, to be refused by name."""
    return int(number) if number % 1 == 0 else number


Whole = Annotated[
    int,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: whole(float(words[0])),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    ),
]


@dataclass
class Args:
    gamma: tuple[float, ...] = (0.995,)
    """discount factors, a row of disks each"""
    kappa: float = 1.5
    """the weight of FR's penalty"""
    period: Whole = 10_000
    """updates between copies to the lagging weights (T)"""
    c: float = 0.2
    """Pro's constant; inf is TN"""
    learning_rate: float = 1e-3
    """the step size (eta)"""
    resolution: Whole = 1000
    """grid points along the radius, and around the disk; at most 4000"""
    out: Path = Path("runs/two_state")
    """the folder for summary.json and the figures"""

    def __post_init__(self) -> None:
        self.period, self.resolution = whole(self.period), whole(self.resolution)


# The updates, and how they multiply the error.
class Settings(NamedTuple):
    gamma: float = Args.gamma[0]
    kappa: float = Args.kappa
    period: int = Args.period
    c: float = Args.c
    learning_rate: float = Args.learning_rate


class MDP(NamedTuple):
    """Any number of states and features. Leading axes hold many MDPs at once."""

    features: np.ndarray  # Φ: [..., state, feature]
    sampling: np.ndarray  # the diagonal of D: [..., state]
    transitions: np.ndarray  # P: [..., state, next state]


def two_states(d: Any, angle: Any) -> MDP:
    """The first state is sampled with probability d. The one feature is cos(angle) there, sin(angle) in the other."""
    features = np.stack([np.cos(angle), np.sin(angle)], -1)[..., None]
    return MDP(features, np.stack([d, 1 - d], -1), np.array([[0.05, 0.95], [0.95, 0.05]]))


def coefficients(method: str, mdp: MDP, s: Settings) -> tuple[np.ndarray, np.ndarray]:
    """A and B of the method's update, w ← w - η (A w - B θ)."""
    weighted = mdp.features.mT * mdp.sampling[..., None, :]
    M, X = weighted @ mdp.features, weighted @ (mdp.transitions @ mdp.features)
    pull = np.eye(M.shape[-1]) / s.c
    return {
        "td": (M - s.gamma * X, 0 * M),
        "tn": (M, s.gamma * X),
        "fr": ((1 + s.kappa) * M - s.gamma * X, s.kappa * M),
        "pro": (M + pull, s.gamma * X + pull),
    }[method]


def iteration_matrix(method: str, mdp: MDP, s: Settings) -> np.ndarray:
    """What multiplies the error: each update for TD, each period for the others. An entry may overflow to ±inf."""
    matrix, log_scale = scaled_iteration_matrix(method, mdp, s)
    with np.errstate(over="ignore", divide="ignore"):
        return np.sign(matrix) * np.exp(np.log(np.abs(matrix)) + log_scale[..., None, None])


def spectral_radius(method: str, mdp: MDP, s: Settings) -> np.ndarray:
    """The factor by which the error grows in the long run, per update. Above 1 the method diverges."""
    matrix, log_scale = scaled_iteration_matrix(method, mdp, s)
    with np.errstate(divide="ignore"):
        log_radius = np.log(np.abs(np.linalg.eigvals(matrix)).max(-1)) + log_scale
    radius = np.exp(log_radius / (1 if method == "td" else s.period))
    # Spread over a very long period, the growth rounds to 1. The next float up or down keeps the verdict.
    return np.where(radius == 1, np.nextafter(1, 1 + np.sign(log_radius)), radius)[()]


def scaled_iteration_matrix(method: str, mdp: MDP, s: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The iteration matrix as a matrix of moderate size, and the log of the factor that was taken out of it.

    The paper writes it as (I - ηA)^T (I - F) + F, with F = A⁻¹B. The T-th power of the update of the pair (w, θ)
    gives the same with no inverse, so A may be singular.
    """
    A, B = coefficients(method, mdp, s)
    n = A.shape[-1]
    keep = np.eye(n) * B.any((-2, -1), keepdims=True)  # a θ that w never reads would only set the wrong scale
    update = np.block([[np.eye(n) - s.learning_rate * A, s.learning_rate * B], [0 * A, keep]])
    power, log_scale = scaled_power(update, 1 if method == "td" else whole(s.period))
    return power[..., :n, :n] + power[..., :n, n:], log_scale  # a period starts with θ = w


def scaled_power(matrix: np.ndarray, exponent: int) -> tuple[np.ndarray, np.ndarray]:
    """matrix^exponent = result * exp(log_scale), by repeated squaring, which then cannot overflow."""
    multiply: Any = np.matmul
    if matrix.shape[-1] <= 4:  # many tiny matrices multiply far faster entry by entry than one by one
        matrix, multiply = np.asfortranarray(matrix), functools.partial(np.einsum, "...ij,...jk->...ik")
    result, log2_scale = np.eye(matrix.shape[-1]), np.zeros(matrix.shape[:-2])
    for bit in f"{exponent:b}":
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, matrix)
        # Dividing by a power of 2 is exact. Any rounding here would double with every later squaring.
        _, log2_size = np.frexp(np.einsum("...ij->...", np.abs(result)))
        result = np.ldexp(result, -log2_size[..., None, None])
        log2_scale = 2 * log2_scale + log2_size
    return result, log2_scale * math.log(2)


def simulate(mdp: MDP, s: Settings, steps: int) -> np.ndarray:
    """Run each method's expected update from w = 1, using none of the matrices above: [step, feature, method]."""
    name = np.array(list(METHODS))
    online, kappa, pull = np.isin(name, ["td", "fr"]), s.kappa * (name == "fr"), (name == "pro") / s.c
    path = np.ones((steps + 1, mdp.features.shape[1], len(METHODS)))
    with np.errstate(over="ignore", invalid="ignore"):  # a path ends where it overflows
        for step in range(steps):
            w, theta = path[step], path[step - step % whole(s.period)]
            v, lagging_v = mdp.features @ w, mdp.features @ theta
            y = s.gamma * mdp.transitions @ np.where(online, v, lagging_v)
            gradient = mdp.features.T * mdp.sampling @ (v - y + kappa * (v - lagging_v))
            path[step + 1] = w - s.learning_rate * (gradient + pull * (w - theta))
    return path


# The disks, and their figures.
def disk_grid(resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """Midpoints: d as a column, and the angle as a row."""
    midpoints = (np.arange(resolution) + 0.5) / resolution
    return midpoints[:, None], 2 * np.pi * midpoints[None]


Disks = dict[Settings, dict[str, np.ndarray]]  # [d, angle] spectral radii by method


def compute_disks(settings: list[Settings], resolution: int) -> Disks:
    """A strip of each disk at a time, since a point's matrices take many times the memory of its radius."""
    disks = {s: {method: np.empty((resolution, resolution)) for method in METHODS} for s in settings}
    d, angle = disk_grid(resolution)
    for s, method in tqdm(list(itertools.product(disks, METHODS)), unit="disk", leave=False):
        for start in range(0, resolution, 10):
            strip = slice(start, start + 10)
            disks[s][method][strip] = spectral_radius(method, two_states(d[strip], angle), s)
    return disks


def draw_disks(disks: Disks, resolution: int) -> Figure:
    figure = Figure((11.5, 2.9 * len(disks) + 0.6), layout="constrained")
    panels = figure.subplots(len(disks), len(METHODS), squeeze=False, subplot_kw={"projection": "polar"})
    furthest = max(np.abs(radius - 1).max() for row in disks.values() for radius in row.values())
    reach = 10 ** math.ceil(math.log10(furthest + 1e-12) - 0.5)
    norm = SymLogNorm(reach / 1000, 0.5, -reach, reach)  # TD moves hundreds of times as fast as Pro
    d, angle = (axis.ravel() for axis in disk_grid(resolution))
    shown = np.unique(np.linspace(0, resolution - 1, 400).astype(int))  # as many as print can show
    d, angle = d[shown], np.append(angle[shown], angle[0] + 2 * np.pi)
    for row, (s, by_method) in zip(panels, disks.items(), strict=True):
        for axes, (method, radius) in zip(row, by_method.items(), strict=True):
            z = radius[shown][:, [*shown, 0]] - 1
            mesh = axes.pcolormesh(angle, d, z, norm=norm, cmap="coolwarm", shading="gouraud", rasterized=True)
            if z.min() < 0 < z.max():
                axes.contourf(angle, d, z, [0, z.max()], colors="none", hatches=["////"])
                axes.contour(angle, d, z, [0], colors="black", linewidths=0.9)
            axes.plot(angle, np.full_like(angle, 0.5), "k--", linewidth=0.9)
            axes.set(ylim=(0, 1), yticks=[], title=f"{METHODS[method]}: {(radius > 1).mean():.1%} diverges")
            axes.set_xticks(np.arange(4) * np.pi / 2, ["0", "π/2", "π", "3π/2"], fontsize=8)
            axes.tick_params(pad=0)
            axes.grid(False)
        row[0].set_ylabel(f"γ = {s.gamma:g}", labelpad=22, fontsize=12)
    figure.colorbar(mesh, ax=panels, shrink=0.85, aspect=30, extend="both", label="spectral radius per update, minus 1")
    figure.supxlabel(
        "Radius: d, from 0 to 1. Angle: φ. Hatched: diverges. Dashed: on-policy. "
        f"κ = {s.kappa:g}, c = {s.c:g}, T = {s.period:,}, η = {s.learning_rate:g}.",
        fontsize=10,
    )
    return figure


def draw_paths(disks: Disks, resolution: int) -> Figure:
    figure = Figure((4.6 * len(disks) + 1.8, 3.8), layout="constrained")
    panels = figure.subplots(1, len(disks), squeeze=False, sharey=True)[0]
    styles = zip(("#000000", "#D55E00", "#0072B2", "#009E73"), (":", "-", "--", "-."), "o^sD", strict=True)
    style_of = dict(zip(METHODS, styles, strict=True))
    for axes, (s, radii) in zip(panels, disks.items(), strict=True):
        margin = radii["tn"] - 1  # by how much TN diverges and the others converge
        for method in ("td", "fr", "pro"):
            np.minimum(margin, 1 - radii[method], out=margin)
        d, angle = (np.broadcast_to(x, margin.shape).flat[margin.argmax()] for x in disk_grid(resolution))
        mdp, steps = two_states(d, angle), min(max(8 * s.period, 20_000), 200_000)
        paths = np.abs(simulate(mdp, s, steps))[:, 0]
        marks = np.arange(0, steps + 1, s.period * max(1, steps // (8 * s.period)))
        for path, (method, (colour, line, marker)) in zip(paths.T, style_of.items(), strict=True):
            with np.errstate(over="ignore"):
                predicted = spectral_radius(method, mdp, s) ** marks
            path, predicted = (np.where((x > 1e-100) & (x < 1e100), x, np.nan) for x in (path, predicted))
            axes.semilogy(path, line, color=colour)
            axes.plot(marks, predicted, marker, color=colour, fillstyle="none")
            axes.plot([], [], marker + line, color=colour, fillstyle="none", label=METHODS[method])
        remark = "" if margin.max() > 0 else "\n(there is no point where TN alone diverges)"
        axes.set(title=f"γ = {s.gamma:g}, d = {d:.3f}, φ = {angle:.3f}{remark}", xlabel="updates")
        axes.locator_params("x", nbins=5)
    panels[0].set_ylabel("|w|, the error")
    top = max(np.nanmax(line.get_ydata(), initial=1) for axes in panels for line in axes.lines)
    panels[0].set_ylim(1e-3, 3 * top)  # TD's fall would flatten the others
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.supxlabel("Lines: simulated. Marks: predicted by the disks.", fontsize=10)
    return figure


# The command.
class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


def check(args: Args) -> None:
    for name, holds, wanted in (
        ("gamma", args.gamma and all(0 <= gamma <= 1 for gamma in args.gamma), "one or more values from 0 to 1"),
        ("kappa", 0 <= args.kappa <= 1e100, "from 0 to 1e100"),
        ("period", 1 <= args.period <= 10**15 and args.period % 1 == 0, "a whole number from 1 to 10^15"),
        ("c", args.c >= 1e-100, "at least 1e-100"),
        ("learning_rate", 1e-10 <= args.learning_rate <= 1e100, "from 1e-10 to 1e100"),  # less is lost in 1 - ηA
        ("resolution", args.resolution in range(2, 4001), "a whole number from 2 to 4000"),
        ("out", not any(path.is_file() for path in (args.out, *args.out.parents)), "a folder"),
    ):
        if not holds:
            raise BadInput(f"--{name.replace('_', '-')} must be {wanted}, not {getattr(args, name)}")


def report(disks: Disks, args: Args) -> list[dict[str, Any]]:
    summary = []
    print("The share of the disk that diverges", "   gamma" + "".join(f"{x:>8}" for x in METHODS.values()), sep="\n")
    for s, radii in disks.items():
        shares = {method: float((radius > 1).mean()) for method, radius in radii.items()}
        settings = s._asdict() | {"c": "inf" if s.c == math.inf else s.c, "resolution": args.resolution}
        summary.append(settings | {"divergent_share": shares})
        print(f"{s.gamma:8g}" + "".join(f"{share:8.4f}" for share in shares.values()))
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    for name, draw in (("disks", draw_disks), ("simulation", draw_paths)):
        figure = draw(disks, args.resolution)
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # TrueType: some venues refuse Type 3 fonts
            for suffix in ("png", "pdf"):
                figure.savefig(args.out / f"{name}.{suffix}", dpi=130)
    print(f"figures and summary.json: {args.out}")
    return summary


def run(args: Args) -> list[dict[str, Any]]:
    """Write the figures and summary.json, and return the summary."""
    check(args)
    args.out.mkdir(parents=True, exist_ok=True)
    settings = [Settings(gamma, args.kappa, args.period, args.c, args.learning_rate) for gamma in args.gamma]
    try:
        return report(compute_disks(settings, args.resolution), args)
    except MemoryError:
        gigabytes = 8 * args.resolution**2 * len(METHODS) * len(settings) / 1e9
        raise BadInput(
            f"out of memory: at --resolution {args.resolution} the disks alone take {gigabytes:.2g} GB; "
            "lower it, or give fewer values of --gamma"
        ) from None


class Screen:
    """A stream that drops what it cannot show, so that a closed pipe or terminal does not end the work."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except UnicodeEncodeError:
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
        return len(text)


def main(argv: list[str] | None = None) -> None:
    with redirect_stdout(Screen(sys.stdout)), redirect_stderr(Screen(sys.stderr)):
        try:
            run(tyro.cli(Args, args=argv, description=__doc__))
        except (BadInput, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, BadInput) else 1)
        except KeyboardInterrupt:
            sys.exit(130)


if __name__ == "__main__":
    main()
