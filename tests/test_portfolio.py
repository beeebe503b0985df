"""The portfolio example's models agree with CVXPY's, on simulated and on real returns."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from reference import DATA, needs_data

import talweg as tw

SCRIPT = Path(__file__).resolve().parent.parent / "examples" / "portfolio.py"
SP500 = DATA / "tables" / "sp500_returns.npz"
example = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(params=[None, pytest.param(SP500, marks=needs_data)], ids=["simulated", "S&P 500"])
def market(request):
    return example.load(request.param)


def reference(market, objective, limits=lambda v: []):
    """CVXPY's maximum, weights and dual values, fully invested and with no short sales."""
    v = cp.Variable(len(market.mean))
    problem = cp.Problem(cp.Maximize(objective(v)), [cp.sum(v) == 1, v >= 0, *limits(v)])
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value, v.value, [constraint.dual_value for constraint in problem.constraints]


def utility(market, aversion):
    return lambda v: market.mean @ v - aversion * cp.quad_form(v, market.covariance)


def check(problem, result, w, expected):
    value, weights, duals = expected
    assert result.status == "optimal"
    assert result.objective == pytest.approx(value if problem.maximizes else -value, rel=1e-6)
    assert result[w] == pytest.approx(weights, abs=2e-4)
    assert result[w].min() >= 0
    for constraint, dual in zip(problem.constraints, duals, strict=True):
        assert result.multiplier(constraint) == pytest.approx(dual, rel=1e-3, abs=1e-5)


def test_mean_variance(market):
    w = tw.Variable(len(market.mean))
    problem = example.mean_variance(market, w, 3.0)
    check(problem, problem.solve(), w, reference(market, utility(market, 3.0)))


def test_turnover_and_sector_limits(market):
    w, held = tw.Variable(len(market.mean)), np.full(len(market.mean), 1 / len(market.mean))
    problem = example.with_limits(example.mean_variance(market, w, 3.0), w, held, market.sectors)

    def limits(v):
        exposures = cp.hstack([cp.sum(v[market.sectors == sector]) for sector in range(4)])
        return [cp.norm1(v - held) <= 0.6, exposures <= 0.3]

    check(problem, problem.solve(), w, reference(market, utility(market, 3.0), limits))


def test_cvar(market):
    w, target = tw.Variable(len(market.mean)), np.quantile(market.mean, 0.75)
    problem = example.least_cvar(market, w, target)
    expected = reference(
        market, lambda v: -cp.cvar(-market.returns @ v, 0.95), lambda v: [market.mean @ v >= target]
    )
    check(problem, problem.solve(), w, expected)


def test_frontier(market):
    w, aversion = tw.Variable(len(market.mean)), tw.Parameter(1.0)
    problem = example.mean_variance(market, w, aversion)
    frontier = problem.path(aversion, np.geomspace(0.3, 100, 6))
    for value, result in zip(frontier.values, frontier, strict=True):
        check(problem, result, w, reference(market, utility(market, value)))


@needs_data
def test_script_takes_a_file(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["portfolio.py", "--returns", str(SP500)])
    runpy.run_path(str(SCRIPT), run_name="__main__")
    printed = capsys.readouterr().out
    assert "20 assets over 8312 days" in printed
    assert printed.count(": optimal") == 3
