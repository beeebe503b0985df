"""Look for descent where curvature does not settle the matter."""

from itertools import combinations

import numpy as np

from talweg.arrays import Array
from talweg.forms.optimality.asymptotes import has_merged, is_out_of_range, is_saturated, tails
from talweg.forms.optimality.curvature import Curvature, curvature_on, scatter
from talweg.forms.optimality.face import Face
from talweg.forms.optimality.terrain import Probe, Terrain
from talweg.forms.optimality.valley import follow
from talweg.forms.optimality.walks import Walk, Walker

#: At a minimum like x**(k + 1), the way to go is k Newton steps.
_MULTIPLES = (1, 2, 3, 5, 7, 16, 64)
#: Up to this many weak constraints, every choice of those to hold is examined.
_MOST_WEAK = 7
#: Up to this many variables, every flat direction is examined, and with more care. Beyond it,
#: no more directions than this are examined one by one.
_SMALL = 24
#: How many curved valleys of a small problem are followed far; and up to what size one is.
_MOST_VALLEYS, _VALLEY_SIZE = 4, 200


def lowest(*probes: Probe | None) -> Probe | None:
    return min((p for p in probes if p is not None), key=lambda p: p.height, default=None)


class Search:
    """`descent` returns a lower point if it finds one. If not, see `plateau` and `complete`."""

    def __init__(self, terrain: Terrain, curvature: Curvature, smooth: bool) -> None:
        self.terrain, self.face, self.curvature = terrain, terrain.face, curvature
        #: The objective merely fades along some direction, and does not turn upward.
        self.plateau = False
        self.complete, self.walker = curvature.complete, Walker(terrain, curvature, smooth)
        self.small = self.walker.dense and len(self.face.x) <= _SMALL
        self._hinged: bool | None = None

    def descent(self, newton: Array) -> Probe | None:
        curvature = self.curvature
        found = self._downhill(newton)
        if found is None and curvature.negative is not None:
            found = self.walker.both_ways(curvature.negative).lower or self._along_branches()
        found = found or self._along_flats() or self._within_cone()
        return found and self._zeroed(found)

    def _downhill(self, newton: Array) -> Probe | None:
        """Newton's step, stretched along each flat direction; else the steepest one."""
        face, terrain = self.face, self.terrain
        steps = [self.curvature.newton(face.residual)]
        for direction in self.curvature.flat[:_SMALL]:
            bend = direction @ face.product(direction)
            if bend > 0:
                steps.append(-(face.residual @ direction) / bend * direction)
        best = None
        for step in steps:
            best = self._stretched(step, best)
        best = lowest(best, self._stretched(newton, None))
        if best is not None and best.lower:
            return best
        steepest = -face.residual * face.lengths**2 * ~face.held / face.unit
        for step in (newton, steepest):
            while (gain := -face.residual @ step) > face.noise and gain < np.inf:
                probe = terrain.at(step)
                if probe is not None and probe.lower:
                    return self._stretched(step, probe)
                step = step / 8
        return None

    def _stretched(self, step: Array, best: Probe | None) -> Probe | None:
        """Go on from `best` by multiples of `step` for as long as that is downhill."""
        origin = None if best is None else best.point.x
        for multiple in _MULTIPLES if step.any() else ():
            probe = self.terrain.at(multiple * step, origin)
            if probe is None or probe.height >= (0.0 if best is None else best.height):
                break
            best = probe
        return best

    def _along_branches(self) -> Probe | None:
        """A row with no gradient, like x * y == 0 at zero, hides which directions keep it."""
        face = self.face
        binding = face.held_rows | face.weak_rows
        if not (binding.any() and (face.steepness @ face.lengths == 0)[binding].any()):
            return None
        self.complete = False
        for k in np.flatnonzero(~face.held)[:_SMALL]:
            axis = np.eye(1, len(face.x), k)[0] * face.lengths / face.unit**0.5
            if (found := self.walker.both_ways(axis).lower) is not None:
                return found
        return None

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

    def _along_flats(self) -> Probe | None:
        flats = self.curvature.flat
        if len(flats) > 2 and not self.small:
            # Those whose terms cancel are symmetries, as a rule: a few mixtures stand for them all.
            cancelling = [way for way in flats if self.walker.cancels(way)]
            others = [way for way in flats if not self.walker.cancels(way)]
            picks = np.linspace(0, len(others) - 1, min(len(others), _SMALL)).astype(int)
            flats = [others[pick] for pick in picks]
            for group in cancelling, others[_SMALL:]:
                flats += [scatter(len(group), draw) @ np.array(group) for draw in (0, 1) if group]
        if not self.small:
            flats = [*tails(self.walker), *flats]
        walks = []
        for direction in flats:
            walks.append(self.walker.both_ways(direction))
            if walks[-1].lower is not None:
                return walks[-1].lower
        self._classify(walks)
        found = None
        if len(walks) > 1:
            found = self._among(self._evened(flats, [walk.rise for walk in walks]))
        for walk in [] if self.small else walks[:2] + walks[2:][-2:]:
            found = found or self._dissenting(walk)
        return found or self._along_valleys(walks) or self._past_ridges(walks)

    def _past_ridges(self, walks: list[Walk]) -> Probe | None:
        """A floor that is level to rounding error may have become a ridge by where it rises."""
        if not (self.small and self.walker.smooth):
            return None
        for walk in [each for each in walks if each.level and each.rise < np.inf][:_MOST_VALLEYS]:
            for share in 0.25, -0.25, 1.0, -1.0:
                probe = self.terrain.at(share * walk.rise * walk.direction)
                if probe is not None and (found := self._off_ridge(probe)):
                    return found
        return None

    def _off_ridge(self, probe: Probe) -> Probe | None:
        expired = self.terrain.expired
        face = Face(self.face.form, probe.point, self.face.weights[1:], self.face.tol, None)
        if not face.defined:
            return None
        curvature = curvature_on(face, face.tangent, face.held, expired)
        if curvature.negative is None:
            return None
        lower = Walker(Terrain(face, expired), curvature, True).both_ways(curvature.negative).lower
        found = lower and self.terrain.at(0 * face.x, lower.point.x)
        return found if found and found.lower else None

    def _dissenting(self, walk: Walk) -> Probe | None:
        """In a mixture, many coordinates that rise can hide one that falls. Its slope shows."""
        if walk.rise == np.inf or not self.walker.smooth:
            return None
        probe = self.terrain.at(16 * walk.rise * walk.direction)
        if probe is None:
            return None
        falling = self.terrain.slope(probe.point) * walk.direction < 0
        return self.walker.both_ways(walk.direction * falling).lower

    def _classify(self, walks: list[Walk]) -> None:
        face, walker = self.face, self.walker
        for walk in walks:
            fades = walker.fades(walk)
            if fades is None:
                fades = face.form.rows.feels(face.x, walk.direction != 0, face.weights != 0)
                if fades is None or (fades and self._beside_a_hinge(walks)):
                    self.complete = fades = False
            if fades:
                self.plateau = True
                return
        self.plateau = bool(walks) and (
            is_out_of_range(walker) or has_merged(walker) or is_saturated(walker)
        )

    def _beside_a_hinge(self, walks: list[Walk]) -> bool:
        """Then a direction without any effect is more likely slack than a tail."""
        if self._hinged is None:
            self._hinged = any(map(self.walker.is_hinge, walks))
        return self._hinged

    def _along_valleys(self, walks: list[Walk]) -> Probe | None:
        affordable = self.walker.dense and len(self.face.x) <= _VALLEY_SIZE
        bent = [walk for walk in walks if affordable and (walk.bent or self._may_bend(walk))]
        for walk in bent[: _MOST_VALLEYS if self.small else 1]:
            found, fades = follow(self.terrain, walk.direction, far=self.small)
            self.plateau |= fades
            if found is not None:
                return found
        return None

    def _may_bend(self, walk: Walk) -> bool:
        """Whether terms cancel along it, and yet it rose at once: the floor may have been lost."""
        early = self.small and walk.rise < 1e-3 * self.walker.extent(walk.direction)[2]
        return early and self.walker.cancels(walk.direction)

    def _evened(self, flats: list[Array], rises: list[float]) -> Array:
        """Mixtures are fair only of directions that raise the objective about equally."""
        lengths, heights = np.array(rises), np.full((len(flats), 2), np.nan)
        for k, direction in enumerate(flats):
            if rises[k] == np.inf:
                lengths[k] = 1e-4 * self.walker.extent(direction)[2] or 1e-10 / abs(direction).max()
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
            walk = self.walker.both_ways(mix @ flats)
            found, rise = walk.lower, walk.rise
            if found is None and rise < np.inf and self.small and self.walker.smooth:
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
                probe = self.walker.floor(probe, trial @ flats)
            if probe is not None and (best is None or probe.height < best.height):
                if probe.lower:
                    return self.walker.walk(trial @ flats).lower or probe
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
            if (len(weak) <= _MOST_WEAK and self.walker.dense)
            else self._blocking(weak)
        )
        for chosen in choices:
            holding = np.concatenate([face.held, face.held_rows])
            holding[chosen] = True
            held, rows = holding[: len(face.x)], holding[len(face.x) :]
            smaller = curvature_on(face, face.tangent_to(rows, held), held, self.terrain.expired)
            if smaller.negative is not None:
                found = self.walker.both_ways(smaller.negative).lower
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
