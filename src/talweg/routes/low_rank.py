"""The routes for a matrix's nuclear norm and for its rank."""

from dataclasses import replace

import numpy as np

from talweg.arrays import Array, as_dense
from talweg.forms.low_rank.costs import Ball, Boxed
from talweg.forms.low_rank.fit import Point
from talweg.forms.low_rank.nuclear import Answer, Nuclear
from talweg.forms.low_rank.ranked import Ranked, is_constraint
from talweg.linear.low_rank import Sampling, spectral_norm_bound
from talweg.reformulate.low_rank.lowering import Lowered
from talweg.reformulate.low_rank.spectrum import Measure, Spectrum
from talweg.reformulate.model import Declined, Model
from talweg.results.certificate import Status
from talweg.routes.conflicts import conflict_of
from talweg.routes.grids import Family, Span
from talweg.routes.plan import Outcome, Plan, described
from talweg.solvers.driver import Driver
from talweg.solvers.low_rank import nuclear, rank, regression

#: A semidefinite program takes minutes once the matrix's two sides add up to more than this.
_MOST_CONIC_SIDE = 100
#: A logistic or Poisson loss is below rounding this far out.
_FAR = 60.0
_RECEDES = (
    "No point attains the infimum: an effect whose outcomes are all alike grows without end, "
    "along result.direction(variable). Put a ridge penalty on the effects."
)


class _OfMatrix(Plan):
    def __init__(self, model: Model) -> None:
        self.model, self.lowered = model, model.remember(Lowered)
        self.spectrum, self.fit = self.lowered.spectrum, self.lowered.fit

    def _described(self, size: str, measure: Measure) -> str:
        fit, reader = self.fit, self.fit.reader
        costs = [cost for _, cost in fit.blocks]
        if not isinstance(reader, Sampling):
            name = "reduced-rank regression"
        elif any(type(c) is Boxed and c.softness is None and not is_constraint(c) for c in costs):
            name = "robust PCA"
        else:
            is_whole = len(np.unique(reader.places)) == reader.size
            name = "matrix denoising" if is_whole else "matrix completion"
        features = {
            f"a penalty on the {size}": measure.weight,
            f"a limit on the {size}": measure.limits,
            "a sparse part": self.lowered.absorbed,
            "effects": self.lowered.effects,
            "constraints": any(map(is_constraint, costs)),
        }
        return described(name, features, reader.shape, reader.is_sparse)

    def _report(self, driver: Driver) -> nuclear.Report:
        return self.lowered.entries if driver.callback else _nothing

    def _outcome(self, answer: Answer, measure: Measure, status: Status, message: str) -> Outcome:
        multipliers, slopes = self.lowered.multipliers(answer.duals)
        weights = dict(measure.penalties)
        if (limit := measure.tightest) is not None:
            multipliers[limit.row] = answer.pressure / limit.scale
            weights[limit.call] = weights.get(limit.call, 0.0) + answer.pressure
        if len(multipliers) > 1 and (total := sum(weights.values())):
            pull = as_dense(self.fit.reader.adjoint(answer.duals)).ravel()
            slopes |= {call: pull * (-weight / total) for call, weight in weights.items()}
        return Outcome(
            status,
            answer.objective,
            answer.bound,
            answer.gap,
            entries=self.lowered.entries(answer.point),
            multipliers=multipliers,
            violation=answer.violation,
            message=message,
            slopes=slopes,
        )

    def _negative(self, measure: Measure) -> Outcome:
        assert measure.tightest is not None
        layout = self.model.layout
        weights = np.eye(1, layout.row_count, measure.tightest.row)[0]
        return Outcome.infeasible(conflict_of(self.model, weights, np.zeros((2, layout.size))))


def _nothing(point: Point) -> None:
    """The report of a solve that nobody watches."""


def _stopped(driver: Driver, answer: Answer) -> str:
    reached = f"a relative gap of {answer.gap:.1e} and a violation of {answer.violation:.1e}"
    if limit := driver.limit_reached():
        return f"Stopped at {limit}, with {reached}. Raise the limit to go on."
    return f"Progress stopped at {reached}. Loosen `tol`, or check that the constraints can be met."


class NuclearNorm(_OfMatrix):
    name = "nuclear-norm"
    algorithm = "primal-dual splitting, thresholding singular values in a tracked subspace"

    def __init__(self, model: Model) -> None:
        spectrum = model.remember(Spectrum)
        measure = spectrum.nuclear
        if spectrum.rank.weight or spectrum.rank.most < min(spectrum.shape):
            raise Declined("it has a rank")
        if not measure.weight and measure.most == np.inf:
            raise Declined("no nuclear norm has weight")
        super().__init__(model)
        self.form = Nuclear(self.fit, measure.weight, measure.most)
        self.is_last = sum(spectrum.shape) > _MOST_CONIC_SIDE

    def recognised(self) -> str:
        return self._described("nuclear norm", self.spectrum.nuclear)

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        measure = self.spectrum.nuclear
        if measure.most < 0:
            return self._negative(measure)
        # Rows that an effect can push away without end are pushed until they cost nothing.
        form, receding, report = self.form, self.fit.recession(), self._report(driver)
        if receding.any():
            offset = self.fit.offset + self.fit.effects @ (_FAR * receding)
            others = self.fit.effects[:, np.flatnonzero(receding == 0)]
            form, start = replace(form, fit=replace(self.fit, offset=offset, effects=others)), None
            report = _nothing
        with np.errstate(all="ignore"):
            try:
                answer = nuclear.solve(form, self.lowered.point(start), driver, report)
            except np.linalg.LinAlgError:
                return Outcome.failed("The iterates overflowed. Rescale the data.")
        if receding.any():
            numbers = answer.objective, answer.bound, answer.gap
            ray = self.lowered.ray(receding)
            outcome = Outcome(Status.UNATTAINED, *numbers, direction=ray, message=_RECEDES)
            if answer.error <= driver.tol:
                return outcome
            return outcome._replace(
                status=Status.LIMIT, message=f"{_RECEDES} {_stopped(driver, answer)}"
            )
        if answer.error <= driver.tol:
            return self._outcome(answer, measure, Status.OPTIMAL, "")
        return self._outcome(answer, measure, Status.LIMIT, _stopped(driver, answer))

    def can_mend(self, x: Array) -> bool:
        """Bounds hold exactly, so only other linear rows could hide a conflict."""
        return self.is_last or not self.model.conditions

    def span(self, family: Family) -> Span | None:
        """From a factor on the nuclear norm's weight that makes the matrix zero."""
        if not self.form.weight or family.zero.remember(Spectrum).nuclear.weight:
            return None
        fit = self.fit
        if any(is_constraint(cost) for _, cost in fit.blocks):
            raise Declined("its constraints may keep the matrix from zero")
        duals = fit.slopes(fit.offset)
        if fit.effects.shape[1]:
            # No duals in reach of the slopes at zero pull harder than this.
            enough = 4 * np.linalg.norm(duals * np.sqrt(self.form.loads))
            quiet = Driver(1e-9, progress=False)
            with np.errstate(all="ignore"):
                duals = nuclear.solve(Nuclear(fit, float(enough)), None, quiet, _nothing).duals
        pull = spectral_norm_bound(fit.reader.adjoint(duals))
        return Span((1 + 1e-4) * pull / self.form.weight, 1e-2)


class Rank(_OfMatrix):
    name = "rank"
    algorithm = "a truncated singular value decomposition, or else alternating least squares"

    def __init__(self, model: Model) -> None:
        spectrum = model.remember(Spectrum)
        measure, side = spectrum.rank, min(spectrum.shape)
        if not measure.weight and not measure.limits:
            raise Declined("no rank has weight")
        if spectrum.nuclear.limits:
            raise Declined("it has both a rank and a limit on the nuclear norm")
        super().__init__(model)
        costs = [cost for _, cost in self.fit.blocks]
        is_ball = len(costs) == 1 and isinstance(costs[0], Ball) and is_constraint(costs[0])
        exact = all(type(c) is Boxed and is_constraint(c) and c.is_two_sided for c in costs)
        if any(is_constraint(cost) or isinstance(cost, Ball) for cost in costs) and (
            spectrum.nuclear.weight or not (is_ball or exact)
        ):
            raise Declined(
                "a rank goes with losses, or with equalities, or with one limit on a sum of "
                "squares; not with bounds or a mixture"
            )
        most = int(np.floor(np.clip(measure.most * (1 + 1e-12), -1, side)))
        self.form = Ranked(self.fit, measure.weight, most, spectrum.nuclear.weight)

    def recognised(self) -> str:
        return self._described("rank", self.spectrum.rank)

    def solve(self, start: Array | None, driver: Driver) -> Outcome:
        form, measure, report = self.form, self.spectrum.rank, self._report(driver)
        if form.most < 0:
            return self._negative(measure)
        with np.errstate(all="ignore"):
            squares = regression.recognise(form.losses)
            if squares is not None and (squares.is_denoising or not form.weight):
                answer, kind = rank.truncate(form, squares), "closed form"
                driver.record(answer.objective, answer.gap, report(answer.point))
            else:
                answer, kind = (
                    rank.search(form, self.lowered.point(start), driver, report),
                    "lower bound",
                )
        if answer.error <= driver.tol:
            status, message = Status.OPTIMAL, ""
        elif driver.limit_reached():
            status, message = Status.LIMIT, _stopped(driver, answer)
        elif answer.violation <= driver.tol and np.isfinite(answer.objective):
            status, message = Status.BEST_FOUND, "A matrix that fits better may exist."
        else:
            return Outcome.failed(
                f"No matrix of rank at most {form.most} was found that meets the constraints."
            )
        return self._outcome(answer, measure, status, message)._replace(kind=kind)

    def can_mend(self, x: Array) -> bool:
        return True

    def span(self, family: Family) -> Span | None:
        """From a factor on the rank's price that makes the matrix zero."""
        form = self.form
        if not form.price or family.zero.remember(Spectrum).rank.weight:
            return None
        if form.is_constrained:
            raise Declined("its constraints may keep the matrix from zero")
        if (squares := regression.recognise(self.fit)) is not None:
            gain = float(squares.spectrum()[1].max(initial=0.0)) ** 2 / 2
        else:
            gain = self.fit.value(self.fit.offset) - self.fit.dual_value(0 * self.fit.offset)
        return Span((1 + 1e-4) * gain / form.price, 1e-4)
