"""Four ways to choose a portfolio from daily returns.

    python examples/portfolio.py [--returns FILE.npz]

The file holds `returns`, days by assets, and optionally `tickers` and `sectors`, one for each
asset. Without a file the returns are simulated.
"""

import argparse
from typing import NamedTuple

import numpy as np

import talweg as tw

DAYS_A_YEAR = 252


class Market(NamedTuple):
    returns: np.ndarray
    tickers: np.ndarray
    sectors: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return DAYS_A_YEAR * self.returns.mean(axis=0)

    @property
    def covariance(self) -> np.ndarray:
        return DAYS_A_YEAR * np.cov(self.returns, rowvar=False)


def load(path: str | None = None) -> Market:
    table = dict(np.load(path)) if path else {"returns": simulate(days=1000, assets=20)}
    numbers = np.arange(table["returns"].shape[1])
    tickers = table.get("tickers", np.array([f"A{number:02}" for number in numbers]))
    # Where the sectors are not given, the assets are dealt into four.
    return Market(table["returns"], tickers, table.get("sectors", numbers % 4))


def simulate(days: int, assets: int) -> np.ndarray:
    """One market factor and each asset's own noise, both with heavy tails."""
    rng = np.random.default_rng(0)
    market = 0.0006 + 0.007 * rng.standard_t(4, (days, 1))
    own = rng.uniform(0.005, 0.015, assets) * rng.standard_t(4, (days, assets))
    return rng.uniform(0.5, 1.5, assets) * market + own


def mean_variance(market: Market, w: tw.Variable, aversion: float | tw.Parameter) -> tw.Problem:
    """The best trade of return against variance, fully invested and with no short sales."""
    utility = market.mean @ w - aversion * tw.quad_form(w, market.covariance)
    return tw.Problem(maximize=utility, subject_to=[tw.sum(w) == 1, w >= 0])


def with_limits(
    problem: tw.Problem, w: tw.Variable, held: np.ndarray, sectors: np.ndarray
) -> tw.Problem:
    """The same, trading at most 60% of the wealth and holding at most 30% in any sector."""
    membership = sectors == np.unique(sectors)[:, None]
    turnover = (tw.norm1(w - held) <= 0.6).named("turnover")
    exposure = (membership @ w <= 0.3).named("sectors")
    return tw.Problem(
        maximize=problem.objective, subject_to=[*problem.constraints, turnover, exposure]
    )


def least_cvar(market: Market, w: tw.Variable, target: float, level: float = 0.95) -> tw.Problem:
    """The least mean loss on the worst 1 - level of days, for a mean return of `target`."""
    threshold = tw.Variable(name="value at risk")
    cvar = threshold + tw.mean(tw.pos(-(market.returns @ w) - threshold)) / (1 - level)
    return tw.Problem(minimize=cvar, subject_to=[tw.sum(w) == 1, w >= 0, market.mean @ w >= target])


def show(title: str, market: Market, weights: np.ndarray, result: tw.Result) -> None:
    volatility = np.sqrt(weights @ market.covariance @ weights)
    largest = np.argsort(-weights)[: min(5, np.count_nonzero(weights))]
    print(f"\n{title}: {result.status}, gap {result.certificate.gap:.0e}")
    print(f"yearly return {market.mean @ weights:.1%}, volatility {volatility:.1%}")
    holdings = ", ".join(f"{market.tickers[j]} {weights[j]:.1%}" for j in largest)
    print(f"{np.count_nonzero(weights)} holdings, led by {holdings}")


def main(market: Market) -> None:
    days, assets = market.returns.shape
    print(f"{assets} assets over {days} days. All figures are in sample.")
    w, aversion = tw.Variable(assets, name="w"), tw.Parameter(3.0, name="aversion")

    problem = mean_variance(market, w, aversion)
    result = problem.solve()
    show("MEAN-VARIANCE", market, result[w], result)

    limited = with_limits(problem, w, np.full(assets, 1 / assets), market.sectors)
    result = limited.solve()
    show("FROM EQUAL WEIGHTS, WITH LIMITS", market, result[w], result)
    for limit in limited.constraints[-2:]:
        print(f"utility per unit of {limit.name}: {np.round(result.multiplier(limit), 4)}")

    result = least_cvar(market, w, target=float(np.quantile(market.mean, 0.75))).solve()
    show("LEAST CVaR", market, result[w], result)
    print(f"mean loss on the worst 5% of days {result.objective:.2%}")

    frontier = problem.path(aversion, np.geomspace(0.3, 100, 8))
    returns, variances = frontier[market.mean @ w], frontier[tw.quad_form(w, market.covariance)]
    print("\nTHE EFFICIENT FRONTIER\naversion  return  volatility")
    for value, mean, variance in zip(frontier.values, returns, variances, strict=True):
        print(f"{value:8.2f}  {mean:6.1%}  {np.sqrt(variance):10.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--returns", metavar="FILE.npz", help="daily returns, days by assets")
    # A notebook or a test runner brings arguments of its own.
    main(load(parser.parse_known_args()[0].returns))
