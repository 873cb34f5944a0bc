# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib>=3.9", "numpy>=2,<3", "pydantic>=2.10,<3", "tqdm>=4.66", "tyro>=1.0,<2"]
# ///
"""Where linear TD diverges with no target network (TD), with one (TN), with FR, and with the proximal step (Pro).

Section 4.1 of Piché et al., "Bridging the Gap Between Target Networks and Functional Regularization" (TMLR 2023).
There are no rewards, so the true weights are 0 and the weights are the error. Each method gets a disk: a polar plot
of the error's growth over all features and sampling distributions. Pro's disk is in neither paper.

    python two_state_mdp.py --gamma 0.95 0.995 0.9995
"""

import functools
import io
import itertools
import json
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import matplotlib
import numpy as np
import tyro
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from pydantic import Field, TypeAdapter, ValidationError
from tqdm import tqdm

METHODS = {"td": "TD", "tn": "TN", "fr": "FR", "pro": "Pro"}

# checked() refuses a flag that is outside the range on its field. Whole numbers may be typed as 1e4.
WHOLE = tyro.constructors.PrimitiveConstructorSpec(
    nargs=1,
    metavar="INT",
    instance_from_str=lambda words: int(words[0]) if words[0].isdigit() else float(words[0]),
    is_instance=lambda value: isinstance(value, int | float),
    str_from_instance=lambda value: [str(value)],
)
Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass
class Args:
    gamma: Annotated[tuple[Fraction, ...], Field(min_length=1)] = (0.995,)
    """discount factors; the figure has a row of disks for each"""
    kappa: Annotated[float, Field(ge=0, le=1e100)] = 1.5
    """the weight of FR's penalty"""
    period: Annotated[int, WHOLE, Field(ge=1, le=10**15)] = 10_000
    """updates between two target updates (T)"""
    c: Annotated[float, Field(ge=1e-100)] = 0.2
    """Pro's constant: each update moves the weights η/c of the way to the target weights; inf gives TN"""
    learning_rate: Annotated[float, Field(ge=1e-10, le=1e100)] = 1e-3
    """the step size (η); at least 1e-10, since a smaller step is lost in rounding"""
    resolution: Annotated[int, WHOLE, Field(ge=2, le=4000)] = 1000
    """grid points along the radius, and around the disk; at most 4000"""
    out: Path = Path("runs/two_state")
    """the folder for summary.json and the figures"""


# ---- The methods, and how they multiply the error --------------------------------------------------------------------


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
    """A and B of the method's update, w ← w - η (A w - B θ), where the target weights θ ← w every T updates."""
    weighted = mdp.features.mT * mdp.sampling[..., None, :]
    M = weighted @ mdp.features  # ΦᵀDΦ
    X = weighted @ (mdp.transitions @ mdp.features)  # ΦᵀDPΦ
    pull = np.eye(M.shape[-1]) / s.c
    return {
        "td": (M - s.gamma * X, 0 * M),
        "tn": (M, s.gamma * X),
        "fr": ((1 + s.kappa) * M - s.gamma * X, s.kappa * M),
        "pro": (M + pull, s.gamma * X + pull),
    }[method]


def spectral_radius(method: str, mdp: MDP, s: Settings) -> np.ndarray:
    """The factor by which the error grows in the long run, per update. Above 1 the method diverges."""
    matrix, log_scale = scaled_iteration_matrix(method, mdp, s)
    with np.errstate(divide="ignore"):
        log_radius = np.log(np.abs(np.linalg.eigvals(matrix)).max(-1)) + log_scale
    radius = np.exp(log_radius / (1 if method == "td" else s.period))
    # Over a very long period the growth per update rounds to 1. The next float keeps it on the right side of 1.
    return np.where(radius == 1, np.nextafter(1, 1 + np.sign(log_radius)), radius)[()]


def scaled_iteration_matrix(method: str, mdp: MDP, s: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that multiplies the error in each period (for TD, each update), and the log of a factor taken out.

    The paper writes it as (I - ηA)^T (I - F) + F, with F = A⁻¹B. The T-th power of the update of the pair (w, θ)
    gives the same with no inverse, so A may be singular.
    """
    A, B = coefficients(method, mdp, s)
    n = A.shape[-1]
    keep = np.eye(n) * B.any((-2, -1), keepdims=True)  # if w never reads θ, drop θ, which would distort the scale
    update = np.block([[np.eye(n) - s.learning_rate * A, s.learning_rate * B], [0 * A, keep]])
    power, log_scale = scaled_power(update, 1 if method == "td" else int(s.period))
    return power[..., :n, :n] + power[..., :n, n:], log_scale  # a period starts with θ = w


def scaled_power(matrix: np.ndarray, exponent: int) -> tuple[np.ndarray, np.ndarray]:
    """matrix^exponent = result * exp(log_scale), by repeated squaring. The rescaling prevents overflow."""
    multiply: Any = np.matmul
    if matrix.shape[-1] <= 4:  # for many tiny matrices, einsum is far faster than matmul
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
    online = np.isin(name, ["td", "fr"])  # which methods bootstrap from w, and not from θ
    kappa = s.kappa * (name == "fr")
    pull = (name == "pro") / s.c
    path = np.ones((steps + 1, mdp.features.shape[1], len(METHODS)))
    with np.errstate(over="ignore", invalid="ignore"):  # a path ends where it overflows
        for step in range(steps):
            w, theta = path[step], path[step - step % s.period]
            v, lagging_v = mdp.features @ w, mdp.features @ theta
            y = s.gamma * mdp.transitions @ np.where(online, v, lagging_v)
            gradient = mdp.features.T * mdp.sampling @ (v - y + kappa * (v - lagging_v))
            path[step + 1] = w - s.learning_rate * (gradient + pull * (w - theta))
    return path


# ---- The disks, and their figures ------------------------------------------------------------------------------------


def disk_grid(resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """The midpoints of the grid's cells: d as a column, and the angle as a row."""
    midpoints = (np.arange(resolution) + 0.5) / resolution
    return midpoints[:, None], 2 * np.pi * midpoints[None]


Disks = dict[Settings, dict[str, np.ndarray]]  # [d, angle] spectral radii by method


def compute_disks(settings: list[Settings], resolution: int) -> Disks:
    """Computes each disk in strips, since a point's matrices take many times the memory of its result."""
    disks = {s: {method: np.empty((resolution, resolution)) for method in METHODS} for s in settings}
    d, angle = disk_grid(resolution)
    for s, method in tqdm(list(itertools.product(disks, METHODS)), unit="disk", leave=False):
        for start in range(0, resolution, 10):
            strip = slice(start, start + 10)
            disks[s][method][strip] = spectral_radius(method, two_states(d[strip], angle), s)
    return disks


def draw_disks(disks: Disks, resolution: int) -> Figure:
    """A row for each γ and a disk for each method, on one scale of colours."""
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
    """For each γ, the simulated error beside the predicted one, at the point where TN differs most from the rest."""
    figure = Figure((4.6 * len(disks) + 1.8, 3.8), layout="constrained")
    panels = figure.subplots(1, len(disks), squeeze=False, sharey=True)[0]
    styles = {  # colour, line, marker
        "td": ("#000000", ":", "o"),
        "tn": ("#D55E00", "-", "^"),
        "fr": ("#0072B2", "--", "s"),
        "pro": ("#009E73", "-.", "D"),
    }
    for axes, (s, radii) in zip(panels, disks.items(), strict=True):
        margin = radii["tn"] - 1  # by how much TN diverges and the others converge
        for method in ("td", "fr", "pro"):
            np.minimum(margin, 1 - radii[method], out=margin)
        d, angle = (np.broadcast_to(x, margin.shape).flat[margin.argmax()] for x in disk_grid(resolution))
        mdp = two_states(d, angle)
        steps = min(max(8 * s.period, 20_000), 200_000)
        paths = np.abs(simulate(mdp, s, steps))[:, 0]
        marks = np.arange(0, steps + 1, s.period * max(1, steps // (8 * s.period)))
        for path, method in zip(paths.T, METHODS, strict=True):
            colour, line, marker = styles[method]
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


# ---- The command -----------------------------------------------------------------------------------------------------


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


def checked(args: Args) -> Args:
    """A copy of args in which every value has its field's type and range."""
    try:
        args = TypeAdapter(Args).validate_python(vars(args))
    except ValidationError as error:
        fault = error.errors()[0]
        flag = "--" + str(fault["loc"][0]).replace("_", "-")
        cause = re.sub(r"[\d.]{9,}", lambda limit: f"{float(limit[0]):g}", fault["msg"])  # 1e100 comes as 101 digits
        raise BadInput(f"{flag}: {cause}, not {fault['input']!r}") from None
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, not {args.out}")
    return args


def write_results(disks: Disks, args: Args) -> list[dict[str, Any]]:
    """Write summary.json and the figures, and return the summary."""
    summary = []
    for s, radii in disks.items():
        shares = {method: float((radius > 1).mean()) for method, radius in radii.items()}
        settings = s._asdict() | {"c": "inf" if s.c == math.inf else s.c, "resolution": args.resolution}
        summary.append(settings | {"divergent_share": shares})
    (args.out / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    for name, draw in (("disks", draw_disks), ("simulation", draw_paths)):
        figure = draw(disks, args.resolution)
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # TrueType: some venues refuse Type 3 fonts
            for suffix in ("png", "pdf"):
                figure.savefig(args.out / f"{name}.{suffix}", dpi=130)
    return summary


def experiment(args: Args) -> None:
    """Compute the disks, write their files and print the table."""
    args = checked(args)
    args.out.mkdir(parents=True, exist_ok=True)
    settings = [Settings(gamma, args.kappa, args.period, args.c, args.learning_rate) for gamma in args.gamma]
    try:
        summary = write_results(compute_disks(settings, args.resolution), args)
    except MemoryError:
        gigabytes = 8 * args.resolution**2 * len(METHODS) * len(settings) / 1e9
        raise BadInput(
            f"out of memory: at --resolution {args.resolution} the disks alone take {gigabytes:.2g} GB; "
            "lower it, or give fewer values of --gamma"
        ) from None
    print("The share of the disk that diverges")
    print("   gamma" + "".join(f"{name:>8}" for name in METHODS.values()))
    for row in summary:
        print(f"{row['gamma']:8g}" + "".join(f"{share:8.4f}" for share in row["divergent_share"].values()))
    print(f"figures and summary.json: {args.out}")


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every encoding has Greek letters
    try:
        experiment(tyro.cli(Args, args=argv, description=__doc__))
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
