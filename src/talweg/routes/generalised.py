"""The route for any loss plus norm1(F @ x)."""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array
from talweg.loading import importing
from talweg.reformulate import generalised
from talweg.reformulate.model import Declined, Model
from talweg.results.certificate import Status
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Outcome, Plan, unfinished
from talweg.solvers.driver import Driver

_NO_SOLUTION = "No solution was found: the problem may be infeasible, unbounded or unattained."


class GeneralisedLasso(Plan):
    name = "generalised-lasso"
    algorithm = "predictor-corrector on banded, sparse or dense factors, with an exact finish"

    def __init__(self, model: Model) -> None:
        self.model = model
        self.kinks = generalised.Transformed(model)
        self.lowered = generalised.lower(self.kinks)
        self.form = form = self.lowered.form
        bands = zip(self.lowered.bands, form.kinks.parts, strict=False)
        is_sparse = any(
            band.shares[0].call in self.kinks.transforms and 2 * part.size <= np.prod(part.shape)
            for band, part in bands
            if band.shares
        )
        if not (is_sparse or self.kinks.terms.losses):
            raise Declined("the transform is dense, and there is no smooth loss")

    def recognised(self) -> str:
        terms, kinks = self.kinks.terms, self.form.kinks
        names = [term.function.model for term in terms.losses]
        names += [c.function.name for c, _ in terms.others if c not in self.kinks.transforms]
        rows = sum(call.size for call in self.kinks.transforms)
        loss = " plus ".join(dict.fromkeys(names)) or "none"
        return f"generalised lasso with a {rows:,} x {kinks.shape[1]:,} transform; loss: {loss}"

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        with importing:
            from talweg.solvers import generalised as engine
        try:
            answer = engine.solve(self.form, start, driver)
        except (engine.Unattained, np.linalg.LinAlgError):
            return Outcome.failed(_NO_SOLUTION)
        certified = answer.error <= driver.tol
        infeasible = max(answer.violation, answer.breach) > driver.tol
        if not np.isfinite(answer.objective) or (infeasible and not driver.limit_reached()):
            return Outcome.failed(_NO_SOLUTION)
        gap = self.form.whole_gap(answer)
        message = "" if certified else unfinished(driver, answer.error)
        if certified and gap > driver.tol:
            certified, self.is_last = False, True  # No other route rounds any better.
            message = (
                f"The objective includes {answer.blur:.1e} from rows that are a rounding error "
                "away from their kinks. Use a smaller weight, or make those rows a constraint."
            )
        return Outcome(
            Status.OPTIMAL if certified else Status.LIMIT,
            answer.objective,
            answer.bound,
            gap,
            entries=answer.x,
            multipliers=self.lowered.multipliers(answer.duals, self.model),
            violation=answer.violation,
            message=message,
            slopes=self.lowered.slopes(answer.duals),
        )

    def span(self, family: Family) -> Span | None:
        """From a value that holds every row that it weights at its kink.

        It is the least such value if the duals there are unique, as they are on a chain or a tree.
        """
        form, doubled = self.form, GeneralisedLasso(family.at(2.0)).form
        weighted = form.high != doubled.high
        if not (
            weighted.any()
            and np.allclose(doubled.high[weighted], 2 * form.high[weighted], rtol=1e-12, atol=0)
            and np.array_equal(form.low[weighted], -form.high[weighted])
            and np.array_equal(form.softness, doubled.softness)
        ):
            return None
        with importing:
            from talweg.solvers import generalised as engine
        for factor in 1e6 ** np.arange(1.0, 8.0):
            scales = np.where(weighted, factor, 1.0)
            stiff = replace(form, low=scales * form.low, high=scales * form.high)
            try:
                answer = engine.solve(stiff, None, Driver(1e-6, progress=False))
            except (engine.Unattained, np.linalg.LinAlgError):
                break
            needed = float((abs(answer.duals[weighted]) / form.high[weighted]).max())
            if needed < 0.99 * factor:
                return Span((1 + 1e-6) * needed, 1e-4)
        raise Declined("there is no solution with every penalised row zero")
