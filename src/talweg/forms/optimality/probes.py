"""Look for descent where curvature does not settle the matter."""

from itertools import combinations

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.optimality.curvature import Curvature, curvature_on, scatter
from talweg.forms.optimality.terrain import Probe, Terrain
from talweg.forms.optimality.valley import follow

#: At a minimum like x**(k + 1), the way to go is k Newton steps.
_MULTIPLES = (1, 2, 3, 5, 7, 16, 64)
#: Up to this many weak constraints, every choice of those to hold is examined.
_MOST_WEAK = 7
#: Of more flat directions than this, only mixtures are probed.
_MOST_SINGLE = 24
_SMALL, _MOST_VALLEYS = 24, 4


def lowest(*probes: Probe | None) -> Probe | None:
    return min((p for p in probes if p is not None), key=lambda p: p.height, default=None)


class Search:
    """`descent` returns a lower point if it finds one. If not, see `plateau` and `complete`."""

    def __init__(self, terrain: Terrain, curvature: Curvature) -> None:
        self.terrain, self.face, self.curvature = terrain, terrain.face, curvature
        #: The objective merely fades along some direction, and does not turn upward.
        self.plateau = False
        #: A probe left the objective's domain almost at once.
        self.cut_off = False
        self.complete = curvature.complete
        self.dense = isinstance(self.face.hessian, np.ndarray)
        #: On a small problem every flat direction is examined, and with more care.
        self.small = self.dense and len(self.face.x) <= _SMALL
        #: Whether the last walks were in a valley that curves; and the directions of such valleys.
        self._bent, self._curved = False, list[Array]()

    def descent(self, newton: Array) -> Probe | None:
        curvature = self.curvature
        found = self._downhill(newton)
        if found is None and curvature.negative is not None:
            found = self._both_ways(curvature.negative, judging=False)[0]
        found = found or self._along_flats() or self._within_cone() or self._along_valleys()
        return found and self._zeroed(found)

    def _downhill(self, newton: Array) -> Probe | None:
        """Newton's step, stretched along each flat direction; else the steepest one."""
        face, terrain = self.face, self.terrain
        steps = [self.curvature.newton(face.residual)]
        for direction in self.curvature.flat[:_MOST_SINGLE]:
            bend = direction @ face.product(direction)
            if bend > 0:
                steps.append(-(face.residual @ direction) / bend * direction)
        best = None
        for step in steps:
            best = self.stretched(step, best)
        best = lowest(best, self.stretched(newton, None))
        if best is not None and best.lower:
            return best
        steepest = -face.residual * face.lengths**2 * ~face.held / face.unit
        for step in (newton, steepest):
            while (gain := -face.residual @ step) > face.noise and gain < np.inf:
                probe = terrain.at(step)
                if probe is not None and probe.lower:
                    return self.stretched(step, probe)
                step = step / 8
        return None

    def stretched(self, step: Array, best: Probe | None) -> Probe | None:
        """Go on from `best` by multiples of `step` for as long as that is downhill."""
        origin = None if best is None else best.point.x
        for multiple in _MULTIPLES if step.any() else ():
            probe = self.terrain.at(multiple * step, origin)
            if probe is None or probe.height >= (0.0 if best is None else best.height):
                break
            best = probe
        return best

    def _zeroed(self, found: Probe) -> Probe:
        """Coordinates that shrink by a fixed share at each step never arrive, so try zero."""
        x = found.point.x
        shrinking = (abs(x) < 0.98 * abs(self.face.x)) & (x != 0)
        for chosen in (np.ones(len(x), bool), shrinking) if shrinking.any() else ():
            probe = self.terrain.at(-x * (chosen & ~self.face.held), x)
            # Only the bottom of this same valley is wanted, not some other one.
            if probe is not None and 1e3 * found.height <= probe.height <= found.height:
                return probe
        return found

    def _extent(self, direction: Array) -> tuple[float, float, float]:
        """The first and last length to walk, and one that changes the point by its own size."""
        face = self.face
        unit = direction / face.lengths
        own = float(abs(face.x / face.lengths) @ abs(unit) / (unit @ unit))
        terms = float((face.diagonal * direction) @ direction)
        felt = (face.noise / terms) ** 0.5 if terms else 0.0
        if not own:
            first = min(felt, 1e-40 / abs(direction).max()) or 1e-40 / abs(direction).max()
            return first, 1e40 / abs(direction).max(), 0.0
        first = max(min(felt or np.inf, own * 4.0**-10), own * 4 * EPSILON)
        last = 1e6 * max(own, (face.unit / terms) ** 0.5 if terms else 1e24 * own)
        return own * 4.0 ** np.floor(np.log(first / own) / np.log(4)), min(last, 1e40 * own), own

    def _walk(self, direction: Array) -> tuple[Probe | None, float, float]:
        """Go out until the objective clearly rises or falls, following the valley's floor.

        Returns the lower point if any, how far the straight line was seen to be level, and
        the length at which it rose (infinite if it never did).
        """
        length, last, own = self._extent(direction)
        level, rise, previous = 0.0, np.inf, self.face.x
        while length <= last:
            undefined = self.terrain.undefined
            probe = self.terrain.at(length * direction)
            self.cut_off |= self.terrain.undefined > undefined and length < 1e-3 * own
            if probe is None or (level and (probe.point.x == previous).all()):
                break
            previous = probe.point.x
            if probe.higher:
                rise, straight = min(rise, length), probe.height
                probe = self._floor(probe, direction)
                self._bent |= probe.height < 0.5 * straight
            if probe.lower:
                return self._further(probe, direction, length, own), level, rise
            if probe.higher:
                break
            level = length if rise == np.inf else level
            length *= 4 if 1e-3 * own < length < 16 * own else 16
        return None, level, rise

    def _floor(self, probe: Probe, direction: Array) -> Probe:
        """Descend across `direction`, along stiff directions only."""
        across = direction / self.face.lengths**2
        for _ in range(8 if self.dense else 2):
            gradient = self.terrain.slope(probe.point)
            step = self.curvature.newton(gradient)
            if not self.dense:
                step -= (across @ step) / (across @ direction) * direction
            if not -(gradient @ step) > 0.5 * probe.height:
                break
            corrected = self.terrain.at(step, probe.point.x)
            if corrected is None or corrected.height >= probe.height:
                break
            probe = corrected
            if probe.height <= probe.noise:
                break
        return probe

    def _further(self, best: Probe, direction: Array, length: float, own: float) -> Probe:
        """Lengthen a step that descends, so that a solver does not have to creep away."""
        far = max(own, 64 * length, 1 / abs(direction).max() if own < 1e3 * length else 0.0)
        while length < far:
            length *= 4
            probe = self.terrain.at(length * direction)
            if probe is not None and probe.height >= best.height:
                probe = self._floor(probe._replace(height=probe.height - best.height), direction)
                probe = self.terrain.at(0 * direction, probe.point.x)
            if probe is None or probe.height >= best.height:
                break
            best = probe
        return best

    def _both_ways(self, direction: Array, judging: bool = True) -> tuple[Probe | None, float]:
        """A lower point on either side, and the shorter length at which the objective rose."""
        if not (np.isfinite(direction).all() and direction.any()):
            return None, np.inf
        direction = -direction if self.face.residual @ direction > 0 else direction
        ahead, level, rise = self._walk(direction)
        if ahead is not None:
            return ahead, rise
        behind, level_behind, rise_behind = self._walk(-direction)
        level, rise = max(level, level_behind), min(rise, rise_behind)
        if behind is None and judging and level:
            self.plateau |= self._fades(direction, level, rise)
        return behind, rise

    def _fades(self, direction: Array, level: float, rise: float) -> bool:
        """Tell a plateau from a line of minima, along which terms cancel or are absent."""
        face = self.face
        if rise < np.inf:
            return level > 1e3 * rise and level > 30 * self._extent(direction)[2]
        if (face.diagonal * direction).any():
            return not self._cancels(direction)
        if face.product(direction).any() or face.gradient[direction != 0].any():
            return bool(face.residual @ direction) and not face.count
        felt = face.form.rows.feels(face.x, direction != 0, face.weights != 0)
        self.complete &= felt is not None
        return bool(felt)

    def _along_flats(self) -> Probe | None:
        flats = self.curvature.flat
        if len(flats) > (_MOST_SINGLE if self.small else 2):
            # Those whose terms cancel are symmetries, as a rule: a few mixtures stand for them all.
            cancelling = [way for way in flats if self._cancels(way)]
            others = [way for way in flats if not self._cancels(way)]
            picks = np.linspace(0, len(others) - 1, min(len(others), _MOST_SINGLE)).astype(int)
            flats = [others[pick] for pick in picks]
            for group in cancelling, others[_MOST_SINGLE:]:
                flats += [scatter(len(group), draw) @ np.array(group) for draw in (0, 1) if group]
        rises = []
        for direction in flats:
            self._bent = False
            found, rise = self._both_ways(direction)
            if self._bent and self.dense:
                self._curved.append(direction)
            if found is not None:
                return found
            rises.append(rise)
        if len(flats) < 2:
            return None
        return self._among(self._evened(flats, rises))

    def _cancels(self, direction: Array) -> bool:
        terms = (self.face.diagonal * direction) @ direction
        return bool(abs(direction @ self.face.product(direction)) < 1e-3 * terms)

    def _along_valleys(self) -> Probe | None:
        for direction in self._curved[: _MOST_VALLEYS if self.small else 1 * (len(self.face.x) <= 200)]:
            found, fades = follow(self.terrain, direction)
            self.plateau |= fades
            if found is not None:
                return found
        return None

    def _evened(self, flats: list[Array], rises: list[float]) -> Array:
        """Mixtures are fair only of directions that raise the objective about equally."""
        lengths, heights = np.array(rises), np.full((len(flats), 2), np.nan)
        for k, direction in enumerate(flats):
            if rises[k] == np.inf:
                lengths[k] = 1e-4 * self._extent(direction)[2] or 1e-10 / abs(direction).max()
                continue
            for column, factor in enumerate((1, 2)):
                sides = (self.terrain.at(side * factor * rises[k] * direction) for side in (1, -1))
                heights[k, column] = max((p.height for p in sides if p is not None), default=0.0)
        powers = np.log2(heights[:, 1] / heights[:, 0])
        known = (powers > 0.5) & (heights[:, 0] > 0)
        if known.any():
            lengths[known] *= (heights[known, 0].max() / heights[known, 0]) ** (1 / powers[known])
        return np.array(flats) * lengths[:, None]

    def _among(self, flats: Array) -> Probe | None:
        """Mixtures of flat directions, each turned towards where the objective rises least."""
        for draw in range(min(2 + 2 * len(flats), 12) if self.small else 1):
            mix = scatter(len(flats), draw)
            mix = abs(mix) if not draw else mix
            found, rise = self._both_ways(mix @ flats, judging=False)
            if found is None and rise < np.inf and self.small:
                found = self._turned(flats, 4 * rise * mix)
            if found is not None:
                return found
        return None

    def _turned(self, flats: Array, mix: Array) -> Probe | None:
        """Descend on the sphere through `mix`: a cone of descent can be narrow."""
        radius, angle = np.linalg.norm(mix), 0.5
        best, slope = None, np.zeros(len(mix))
        trial = mix
        for _ in range(20):
            probe = self.terrain.at(trial @ flats)
            if probe is not None and probe.higher:
                probe = self._floor(probe, trial @ flats)
            if probe is not None and (best is None or probe.height < best.height):
                if probe.lower:
                    return self._walk(trial @ flats)[0] or probe
                best, mix, slope = probe, trial, flats @ self.terrain.slope(probe.point)
                slope -= (slope @ mix) / radius**2 * mix
                slope /= abs(slope).max()
                angle *= 1.3
            else:
                angle /= 3
            if best is None or not best.higher or not np.isfinite(slope).all():
                break
            trial = mix - angle * radius * slope
            trial *= radius / np.linalg.norm(trial)
        return None

    def _within_cone(self) -> Probe | None:
        """Curvature may be negative only along directions that weak constraints forbid.

        If a feasible direction has negative curvature, so has the lowest one of some smaller face.
        """
        face = self.face
        weak = np.flatnonzero(np.concatenate([face.weak, face.weak_rows]))
        if self.curvature.negative is None or not len(weak):
            return None
        choices = (
            [list(c) for k in range(len(weak)) for c in combinations(weak, k + 1)]
            if (len(weak) <= _MOST_WEAK and self.dense)
            else self._blocking(weak)
        )
        for chosen in choices:
            holding = np.concatenate([face.held, face.held_rows])
            holding[chosen] = True
            held, rows = holding[: len(face.x)], holding[len(face.x) :]
            smaller = curvature_on(face, face.tangent_to(rows, held), held, self.terrain.expired)
            if smaller.negative is not None:
                found = self._both_ways(smaller.negative, judging=False)[0]
                if found is not None:
                    return found
        return None

    def _blocking(self, weak: Array) -> list[list[int]]:
        """Too many to try all: hold those in the way on each side, and then every one."""
        face, direction = self.face, self.curvature.negative
        assert direction is not None
        self.complete = False
        outward = np.where(face.at_lower, -direction, direction)
        if face.count:
            outward = np.concatenate([outward, face.jacobian @ direction])
        return [list(weak[outward[weak] > 0]), list(weak[outward[weak] < 0]), list(weak)]
