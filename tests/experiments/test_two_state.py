import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import two_state_mdp
from support.experiments import (
    ROOT,
    STORED,
    assert_figures,
    assert_refused,
    command,
    print_to_a_closed_pipe,
    printed_in_ascii,
    program,
)
from two_state_mdp import MDP, METHODS, Settings, disk_grid, simulate, spectral_radius, two_states

GRID = two_states(*disk_grid(100))


def diverges(method, mdp=GRID, **settings):
    return spectral_radius(method, mdp, Settings(**settings)) > 1


def iteration_matrix(method, mdp, s):
    matrix, log_scale = two_state_mdp.scaled_iteration_matrix(method, mdp, s)
    return matrix * np.exp(log_scale)


def random_mdp(seed, states=5, features=3):
    rng = np.random.default_rng(seed)
    return MDP(rng.normal(size=(states, features)), rng.dirichlet([1] * states), rng.dirichlet([0.3] * states, states))


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"gamma": 0.95}, {"td": 0.1068, "tn": 0.1505, "fr": 0.1068}),
        ({"gamma": 0.995}, {"td": 0.1343, "tn": 0.1915, "fr": 0.1343, "pro": 0.1343}),
        ({"gamma": 0.9995}, {"td": 0.1391, "tn": 0.1978, "fr": 0.1391}),
        ({"c": 20}, {"pro": 0.1395}),
    ],
)
def test_divergent_shares_equal_those_computed_independently(settings, shares):
    d, angle = disk_grid(1000)
    # -Φ behaves as Φ does, and swapping the two states turns (d, φ) into (1 - d, π/2 - φ).
    quarter = two_states(d[:500], angle[:, :500])
    assert {method: round(diverges(method, quarter, **settings).mean(), 4) for method in shares} == shares


@pytest.mark.parametrize("period", [1, 10**15])
@pytest.mark.parametrize("learning_rate", [1e-10, 1e-3])
@pytest.mark.parametrize("method", ["tn", "fr", "pro"])
def test_each_points_verdict_is_right_at_the_limits_of_the_flags(method, period, learning_rate):
    settings = {"period": period, "learning_rate": learning_rate}
    A, B = (x[..., 0, 0] for x in two_state_mdp.coefficients(method, GRID, Settings(**settings)))
    with np.errstate(over="ignore"):
        factor_minus_1 = np.expm1(period * np.log1p(-learning_rate * A)) * (1 - B / A)  # the paper's form
    assert np.array_equal(diverges(method, **settings), (factor_minus_1 > 0) | (factor_minus_1 < -2))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("states", [5, 2], ids=["regular", "singular"])
def test_each_matrix_agrees_with_simulation(seed, states):
    mdp, s = random_mdp(seed, states), Settings(gamma=0.9, kappa=0.7, period=13, c=2, learning_rate=0.05)
    for method, end in zip(METHODS, simulate(mdp, s, 39)[-1].T, strict=True):
        matrix = iteration_matrix(method, mdp, s)
        assert np.linalg.matrix_power(matrix, 39 if method == "td" else 3).sum(1) == pytest.approx(end)
        radius = np.abs(np.linalg.eigvals(matrix)).max() ** (1 if method == "td" else 1 / 13)
        assert spectral_radius(method, mdp, s) == pytest.approx(radius)


def test_tn_diverges_where_td_does_not_and_never_the_reverse_with_one_feature():
    td, tn = diverges("td"), diverges("tn", period=10**6)
    assert (tn & ~td).any() and not (td & ~tn).any()


def test_fr_converges_wherever_td_does_for_a_small_kappa_and_a_long_period():
    mdps = MDP(*map(np.array, zip(*(random_mdp(seed, 4, 2) for seed in range(300)), strict=True)))
    for mdp in (GRID, mdps):
        td, fr = (diverges(method, mdp, kappa=1e-4, period=10**8) for method in ("td", "fr"))
        assert td.any() and not (fr & ~td).any()


def test_with_more_features_tn_can_converge_where_td_and_fr_diverge():
    rng, n = np.random.default_rng(0), 20_000
    mdps = MDP(rng.normal(size=(n, 3, 2)), rng.dirichlet([0.5] * 3, n), rng.dirichlet([0.2] * 3, (n, 3)))
    td, tn, fr = (diverges(method, mdps, period=10**7) for method in ("td", "tn", "fr"))
    assert (td & fr & ~tn).any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gamma", [0.95, 0.995, 0.9995])
def test_nothing_diverges_on_policy(method, gamma):
    assert not diverges(method, two_states(np.array(0.5), disk_grid(1000)[1]), gamma=gamma).any()


def test_pros_extra_regions_come_back_as_c_grows():
    shares = [diverges("pro", c=c).mean() for c in (0.2, 20, 200, np.inf)]
    assert shares == sorted(set(shares)) and (shares[0], shares[-1]) == (diverges("td").mean(), diverges("tn").mean())


def test_pro_is_the_slowest_at_most_points_where_all_four_converge():
    radii = np.array([spectral_radius(method, GRID, Settings()) for method in METHODS])
    slowest = np.array(list(METHODS))[radii.argmax(0)][(radii < 1).all(0)]
    assert {method: round((slowest == method).mean(), 2) for method in set(slowest)} == {"pro": 0.89, "tn": 0.11}


@pytest.mark.parametrize("period", [10**4, 10**12])
@pytest.mark.parametrize("learning_rate", [1e-3, 50])
def test_overflow_and_underflow_give_the_right_limit(period, learning_rate):
    s = Settings(kappa=0, period=period, learning_rate=learning_rate)
    assert spectral_radius("fr", GRID, s) == pytest.approx(spectral_radius("td", GRID, s), rel=1e-9)  # κ = 0 is TD
    for method in METHODS:
        assert np.isfinite(spectral_radius(method, GRID, s._replace(kappa=1.5))).all()


def test_a_singular_a_gives_the_limit():
    mdp = MDP(np.array([[1.0], [2.0]]), np.array([1.0, 0.0]), np.array([[0.0, 1.0], [0.0, 1.0]]))  # M = 1, X = 2
    s = Settings(gamma=1, kappa=1, period=100, learning_rate=0.01)  # FR's A = 0, so each update adds ηκθ
    assert iteration_matrix("fr", mdp, s).item() == pytest.approx(2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("euclidean", [True, False])
def test_pros_smoothed_bellman_operator_contracts_within_its_bound(seed, euclidean):
    rng, gamma, c = np.random.default_rng(seed), 0.8, 6.0  # c > 1 / (1 - γ)
    turns = rng.dirichlet([1] * 3)
    P = sum(p * np.eye(4)[rng.permutation(4)] for p in turns)  # doubly stochastic: T contracts in the 2-norm too
    rewards, curvature = rng.normal(size=4), np.ones(4) if euclidean else rng.random(4)  # ∇F is non-expansive

    def bellman(v):
        return rewards + gamma * P @ v

    def smoothed(v):
        return minimize(lambda u: ((bellman(v) - u) ** 2 / 2 + curvature * (u - v) ** 2 / (4 * c)).sum(), v).x

    # With these features, a long period of Pro solves that problem. Our 1/c is the operator's 1/(2c).
    features = np.diag(curvature**-0.5)
    s = Settings(gamma=gamma, period=10**6, c=2 * c, learning_rate=curvature.min() / 2)
    operator = features @ iteration_matrix("pro", MDP(features, np.ones(4), P), s) @ np.linalg.inv(features)

    fixed_point = np.linalg.solve(np.eye(4) - gamma * P, rewards)
    for v in [fixed_point, *rng.normal(size=(5, 4))]:
        assert fixed_point + operator @ (v - fixed_point) == pytest.approx(smoothed(v), abs=1e-4)
    assert np.linalg.norm(operator, 2) <= (2 * c * gamma + 1) / (2 * c - 1) < 1
    if euclidean:
        assert operator == pytest.approx((2 * c * gamma * P + np.eye(4)) / (2 * c + 1))


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_the_command_writes_its_summary_and_figures(capsys):
    result = command(two_state_mdp, "--gamma 0 0.995 --c inf --period 2e3 --resolution 1e2 --out o", capsys)
    assert result.status == 0
    low, high = json.loads(Path("o/summary.json").read_text(), parse_constant=pytest.fail)
    assert (low["gamma"], low["c"], low["divergent_share"]) == (0, "inf", dict.fromkeys(METHODS, 0))
    assert high["divergent_share"]["pro"] == diverges("tn", period=2000).mean() > 0
    assert result.out.splitlines()[2].split() == ["0", *["0.0000"] * 4]
    assert_figures("o", "disks", "simulation")


@pytest.fixture
def no_figures(monkeypatch):
    for name in ("draw_disks", "draw_paths"):
        monkeypatch.setattr(two_state_mdp, name, lambda *_: two_state_mdp.Figure())


def test_the_summary_is_the_one_that_both_releases_wrote(no_figures):
    two_state_mdp.main("--gamma 0.9 1 --kappa 0.3 --period 77 --c 5 --learning-rate 0.1 --resolution 25".split())
    assert Path("runs/two_state/summary.json").read_text() == (STORED / "two-state-summary.json").read_text()


def test_the_pages_program_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/two-state.md").read_text(), re.DOTALL)[1], {})
    radii = [float(x) for x in re.findall(r"\d\.\d+", capsys.readouterr().out)]
    assert len(radii) == 4 and radii[0] == pytest.approx(1 - 1e-3 * (1.3 - 0.99 * 2.2))  # M = 1.3, X = 2.2


def test_a_period_may_be_a_float():
    mdp = random_mdp(0)
    assert spectral_radius("tn", mdp, Settings(period=1e1)) == spectral_radius("tn", mdp, Settings(period=10))


def test_a_closed_pipe_loses_no_file(no_figures):
    print_to_a_closed_pipe(two_state_mdp, "--resolution 4 --out o")
    assert Path("o/summary.json").exists() and Path("o/simulation.pdf").exists()


def test_help_in_ascii():
    assert "--learning-rate" in printed_in_ascii(two_state_mdp, "--help")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_resolution_over_the_memory_limit_is_refused():
    result = program("""
import resource, two_state_mdp
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200_000_000,) * 2)
two_state_mdp.main(["--resolution", "4000"])
""")
    assert_refused(result, "--resolution 4000", "0.51 GB")


@pytest.mark.parametrize(
    "words",
    [
        "--gamma 0.9 nan",
        "--gamma",
        "--kappa -1",
        "--period 0",
        "--c 0",
        "--c nan",
        "--kappa inf",
        "--learning-rate 0",
        "--resolution 1",
        "--period 2.5",
        "--period inf",
        "--period 1e16",
        "--learning-rate 1e-11",
        "--resolution 2.5",
        "--resolution 4001",
    ],
)
def test_bad_flags(words, capsys):
    assert_refused(command(two_state_mdp, words, capsys), words.split()[0])
    assert not list(Path().iterdir())


def test_an_out_that_is_a_file_is_refused(capsys):
    Path("notes").write_text("mine")
    assert_refused(command(two_state_mdp, "--out notes/disks", capsys), "--out")
