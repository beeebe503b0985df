"""Walk out along one flat direction, and see whether the objective rises, falls or only fades."""

from typing import NamedTuple

import numpy as np

from talweg.arrays import EPSILON, Array
from talweg.forms.optimality.curvature import Curvature
from talweg.forms.optimality.terrain import Probe, Terrain


class Walk(NamedTuple):
    """Lengths are multiples of `direction`."""

    direction: Array
    lower: Probe | None
    #: How far the straight line stayed level, and whether the valley's floor did to the end.
    level: float = 0.0
    endless: bool = False
    #: Where the straight line first rose.
    rise: float = np.inf
    #: Whether the floor lay well below the straight line.
    bent: bool = False


class Walker:
    def __init__(self, terrain: Terrain, curvature: Curvature, smooth: bool) -> None:
        #: False on a kink, where derivatives are no guide.
        self.smooth = smooth
        self.terrain, self.face, self.curvature = terrain, terrain.face, curvature
        self.dense = isinstance(self.face.hessian, np.ndarray)
        #: Whether a walk left the objective's domain almost at once.
        self.cut_off = False

    def extent(self, direction: Array) -> tuple[float, float, float]:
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
        last = max(1e6 * own, 1e3 * (face.unit / terms) ** 0.5 if terms else 1e30 * own)
        return own * 4.0 ** np.floor(np.log(first / own) / np.log(4)), min(last, 1e40 * own), own

    def walk(self, direction: Array) -> Walk:
        """Go out until the objective clearly rises or falls, following the valley's floor."""
        length, last, own = self.extent(direction)
        length = length or 5e-324  # One that has underflowed would never grow.
        level, rise, bent = 0.0, np.inf, False
        while length <= last:
            undefined = self.terrain.undefined
            probe = self.terrain.at(length * direction)
            self.cut_off |= self.terrain.undefined > undefined and length < 1e-3 * own
            if probe is None:
                break
            if probe.higher:
                rise, straight = min(rise, length), probe.height
                probe = self.floor(probe, direction)
                bent |= probe.height < 0.5 * straight
            if probe.lower:
                return Walk(direction, self._further(probe, direction, length, own))
            moved = abs((probe.point.x - self.face.x) / self.face.lengths).max()
            blocked = moved < 1e-3 * length * abs(direction / self.face.lengths).max()
            if probe.higher or (blocked and length > 1e-12 * own):
                break
            level = length if rise == np.inf else level
            length *= 4 if 1e-3 * own < length < 16 * own else 16
        lower = self._far_below(direction, length) if length > last and own else None
        return Walk(direction, lower, level, length > last, rise, bent)

    def _far_below(self, direction: Array, length: float) -> Probe | None:
        """A point made of specks says nothing of how far off a cubic term comes into view."""
        if abs(self.face.point.value[0]) > 30 * self.face.noise:
            return None
        for factor in 1e10 ** np.arange(1, 10):
            probe = self.terrain.at(factor * length * direction)
            if probe is None or probe.higher:
                break
            if probe.height < -1e3 * probe.noise:
                return probe
        return None

    def both_ways(self, direction: Array) -> Walk:
        """The two walks as one, whose direction is the side that rose first."""
        if not (np.isfinite(direction).all() and direction.any()):
            return Walk(direction, None)
        direction = -direction if self.face.residual @ direction > 0 else direction
        ahead = self.walk(direction)
        behind = ahead if ahead.lower else self.walk(-direction)
        return (ahead if ahead.rise < behind.rise else behind)._replace(
            lower=behind.lower,
            level=max(ahead.level, behind.level),
            endless=ahead.endless or behind.endless,
            bent=ahead.bent or behind.bent,
        )

    def floor(self, probe: Probe, direction: Array) -> Probe:
        """Descend across `direction`, along stiff directions only."""
        across = direction / self.face.lengths**2
        for _ in range(0 if not self.smooth else 8 if self.dense else 2):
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
                probe = self.floor(probe._replace(height=probe.height - best.height), direction)
                probe = self.terrain.at(0 * direction, probe.point.x)
            if probe is None or probe.height >= best.height:
                break
            best = probe
        return best

    def cancels(self, direction: Array) -> bool:
        """Whether terms of the curvature cancel along it, as they do along a symmetry."""
        face = self.face
        terms = (face.diagonal * direction) @ direction
        if face.count:  # Priced rows may cancel each other, leaving a diagonal of rounding errors.
            prices = abs(face.weights[1:])
            pull = prices @ (face.steepness @ abs(direction))
            terms += 1e-6 * pull**2 / (face.energy + prices @ face.row_sizes or 1.0)
        return bool(abs(direction @ face.product(direction)) < 1e-3 * terms)

    def fades(self, walk: Walk) -> bool | None:
        """Tell a plateau from a line of minima. None if the objective shows no sign of either."""
        face, direction = self.face, walk.direction
        if not walk.level:
            return False
        own = self.extent(direction)[2]
        promised = (face.diagonal * direction).any() and not self.cancels(direction)
        if promised and (walk.rise == np.inf or walk.endless):
            return True  # Curvature promised a rise or a fall, and none came.
        if walk.rise < np.inf:
            one_sided = walk.level > max(30 * own, 1e3 * walk.rise)
            return one_sided and not (self._is_scaling(walk, own) or self.is_hinge(walk))
        if face.product(direction).any() or (face.diagonal * direction).any():
            return False
        if face.gradient[direction != 0].any() or face.slope[direction != 0].any():
            return bool(face.residual @ direction) and not face.count
        return None

    def _is_scaling(self, walk: Walk, own: float) -> bool:
        """A ratio is level along a whole ray, which ends where its parameters pass through zero."""
        if walk.rise < 0.99 * own or not self.cancels(walk.direction):
            return False
        x, step = self.face.x, 0.99 * own * walk.direction
        if not (abs(x + step) < 0.05 * abs(x)).any():
            return False
        probe = self.terrain.at(step)
        return probe is not None and not self.floor(probe, walk.direction).higher

    def is_hinge(self, walk: Walk) -> bool:
        """Whether the objective is exactly level up to some edge, and rises like a power beyond.

        So does pos(u)**2. A tail that has underflowed is also exactly level, but rises far faster.
        """
        terrain, direction = self.terrain, walk.direction
        if walk.rise == np.inf or self.face.gradient @ direction:
            return False
        inside, outside = 0.0, walk.rise
        for _ in range(45):
            middle = (inside + outside) / 2
            probe = terrain.at(middle * direction)
            if probe is None:
                return False
            level = not (probe.height or terrain.slope(probe.point) @ direction)
            inside, outside = (middle, outside) if level else (inside, middle)
        heights: list[float] = []
        for power in range(-32, 8):
            probe = terrain.at((inside + walk.rise * 2.0**power) * direction)
            if probe is not None and probe.higher and len(heights := [*heights, probe.height]) == 3:
                first, second = np.diff(np.log2(heights))
                return bool(0.8 < first < 4.5 and abs(second - first) < 0.2)
        return False
