"""Signs that a point lies far out on a slope whose remaining fall is lost in rounding.

Near such a point nothing tells it from a valley of equally good ones, so these tests look back
towards the origin. They are asked only where some direction is flat.
"""

from collections.abc import Iterator

import numpy as np

from talweg.arrays import Array
from talweg.forms.optimality.terrain import Probe, Terrain
from talweg.forms.optimality.walks import Walk, Walker

#: Terms that are 10,000 times what they add up to have this many times the curvature.
_CANCELLATION = 1e8
#: How many flat directions are tested for cancellation.
_MOST_DIRECTIONS = 24
#: Beyond this many variables, projecting on the flat directions costs too much.
_MOST_PROJECTED = 1000
#: How many coordinates of a large model are walked alone, on suspicion of a tail.
_MOST_TAILS = 8
#: Up to this many variables, each in turn is taken for the one that has not saturated.
_FEW = 12
#: Curvature goes as the inverse square of a coordinate, so beyond this it is near underflow.
_OUT_OF_RANGE = 1e100
#: An objective whose rounding error is this share of it has too few digits to show a minimum.
BLUR = 1e-4


def tails(walker: Walker) -> list[Array]:
    """Directions of coordinates that the objective barely feels, and less still further out.

    In a mixture, or a sample of the flat directions, the rest of a large model would hide them.
    """
    face = walker.face
    faint = (face.diagonal * face.x**2 < 1e6 * face.noise) & (face.x != 0) & ~face.held
    if face.tangent is not None:  # These have no curvature because they are linear.
        faint &= (face.diagonal > 0) | (face.held_rows @ face.steepness == 0)
    if not faint.any():
        return []
    part = face.x * faint
    further = face.form.rows.at(walker.terrain.within_bounds(face.x + part))
    before, after = abs(face.product(part)), abs(further.hessian_product(face.weights)(part))
    fading = faint & ~(after > 0.9 * before)
    # Those with some curvature left come first: the others may simply be unused.
    chosen = [*np.flatnonzero(fading & (before > 0)), *np.flatnonzero(fading & (before == 0))]
    ways = [np.eye(1, len(part), k)[0] for k in chosen[:_MOST_TAILS]]
    if face.tangent is not None:
        ways = [face.tangent.project(way) for way in ways]
    return [way * face.lengths / face.unit**0.5 for way in ways if abs(way).max() > 1e-6]


def is_in_a_pole(terrain: Terrain) -> bool:
    """Whether a coordinate is lost in the others' last bits, yet the objective needs it nonzero.

    A likelihood's scale shrinks towards zero until rounding in its location stops the fall.
    """
    face = terrain.face
    blur = face.rounding(0.0, face.stiffness)
    if blur <= 1e-9 * abs(face.point.value[0]):
        return False
    terms = face.diagonal * face.x**2
    lost, undefined = (terms > 0) & (terms < 1e6 * blur), terrain.undefined
    return bool(lost.any()) and not terrain.at(-face.x * lost) and terrain.undefined > undefined


def is_blurred(terrain: Terrain) -> bool:
    """Whether the point's terms are so huge that rounding error rivals the objective itself.

    That is also so at an exact fit, but there the objective is far below its size at the origin.
    """
    face = terrain.face
    value = abs(face.point.value[0])
    if face.noise <= BLUR * value:
        return False
    origin = face.form.rows.at(terrain.within_bounds(np.zeros(len(face.x))))
    size = abs(face.weights[terrain.priced]) @ origin.magnitudes()[terrain.priced]
    return bool(0 < BLUR * size < min(value, face.noise))


def is_out_of_range(walker: Walker) -> bool:
    """Whether a coordinate has slid along a flat direction until the number range stopped it."""
    face = walker.face
    huge = (abs(face.x) > _OUT_OF_RANGE) & ~face.held
    return any(way[huge].any() for way in walker.curvature.flat)


def has_merged(walker: Walker) -> bool:
    """Whether flat directions trade huge terms, which are far larger than their joint effect.

    Two decays whose rates meet, with ever larger amplitudes of opposite sign, are the usual case.
    """
    face, groups = walker.face, []
    terms = face.diagonal * face.x**2
    for direction in walker.curvature.flat[-_MOST_DIRECTIONS:]:
        shares = np.where(face.x != 0, abs(direction / face.x), 0.0)
        if walker.cancels(direction):
            groups.append(shares > 0.01 * shares.max())
    for traded in _distinct([*groups, np.any(groups, axis=0)] if groups else []):
        largest = (terms * traded).max()
        if largest > _CANCELLATION * face.noise:
            without = walker.terrain.at(-face.x * (traded & (terms > 1e-6 * largest)))
            if without is not None and largest > _CANCELLATION * without.height:
                return not _is_mere_offset(walker, traded)
    return False


def _is_mere_offset(walker: Walker, traded: Array) -> bool:
    """A model of differences alone has huge terms too, but can be moved to the origin freely."""
    face = walker.face
    part = face.x * traded
    # The huge terms' own rounding error must not excuse a change that the user would notice.
    allowed = face.tol * abs(face.point.value[0]) + 30 * face.rounding(0.0, face.stiffness)
    # A projection would also turn a figure that is free to rotate, so a plain shift comes first.
    shift = np.sign(part) * np.median(abs(part[traded]))
    for way in shift, *_nearest_flats(walker, [part]):
        left = (face.x - way) * traded
        if (face.diagonal * left) @ left < 0.9 * (face.diagonal * part) @ part:
            probe = _on_floor(walker, way, -1.0)
            if probe is not None and probe.height <= min(30 * probe.noise, allowed):
                return True
    return not _can_project(walker)


def is_saturated(walker: Walker) -> bool:
    """Whether some part of the point can grow at no cost but cannot shrink.

    Sigmoids that have become steps are level within a whole cone, which one walk soon leaves.
    """
    face = walker.face
    for way, error in () if face.count else _parts(walker):
        if not (way.any() and _can_grow(walker, way, 1)):
            continue
        least = 0.0
        if not _can_grow(walker, way, 15):
            if (face.diagonal * way) @ way > face.noise:
                continue
            # The level stretch ends, as at a very flat minimum, so only a cliff counts.
            least = 1e6 * face.noise
        for kept in 16.0 ** -np.arange(1, 12):
            probe = _on_floor(walker, way, kept, face.x - way)
            # Near zero, the error in the direction would itself cause a rise.
            doubt = least + face.stiffness * (error / kept) ** 2
            if probe is not None and probe.higher and probe.height > doubt:
                if walker.is_hinge(Walk(-way, None, rise=1 - kept)):
                    break
                return True
    return False


def _can_grow(walker: Walker, way: Array, length: float) -> bool:
    """Overflow does not end a level stretch: a solver may have run on until it was near."""
    undefined = walker.terrain.undefined
    if _is_level(walker, way, length):
        return True
    overflowed = walker.terrain.undefined > undefined
    return overflowed and _is_level(walker, way, 1 / 16) and _is_level(walker, way, -0.25)


def _is_level(walker: Walker, way: Array, length: float) -> bool:
    far = walker.face.x + length * way
    if (walker.terrain.within_bounds(far) != far).any():
        return False
    probe = _on_floor(walker, way, length)
    return probe is not None and not probe.higher


def _on_floor(
    walker: Walker, way: Array, length: float, origin: Array | None = None
) -> Probe | None:
    probe = walker.terrain.at(length * way, origin)
    if probe is None or not probe.higher:
        return probe
    settled = walker.floor(probe, way)
    # The floor is to mend small errors in the direction, not to undo part of the move.
    shift = (settled.point.x - probe.point.x) / walker.face.lengths
    return settled if abs(shift).max() < 0.01 * abs(way / walker.face.lengths).max() else probe


def _parts(walker: Walker) -> Iterator[tuple[Array, float]]:
    """Parts of the point that may have saturated, each with its relative error.

    First the largest coordinates, and those that the objective no longer feels. Then all but
    one, which may be an amplitude. Then the flat directions nearest to the first of those, since a
    few terms that have not saturated may pin the rest.
    """
    face = walker.face
    sizes = abs(face.x) * ~face.held
    groups = [sizes > share * sizes.max() for share in (0.0, 1e-4, 1e-2, 0.1, 0.5)]
    groups.append((sizes > 0) & (face.diagonal * face.x**2 <= face.noise))
    parts = [face.x * group for group in _distinct(groups)]
    yield from ((part, 0.0) for part in parts)
    if 2 < len(sizes) <= _FEW:
        yield from ((face.x * (sizes > 0) * others, 0.0) for others in 1 - np.eye(len(sizes)))
    yield from ((way, face.precision**0.6) for way in _nearest_flats(walker, parts))


def _nearest_flats(walker: Walker, parts: list[Array]) -> list[Array]:
    """Projections on the flat directions, in which each coordinate counts relative to its size."""
    if not _can_project(walker):
        return []
    face = walker.face
    sizes = np.where(face.x != 0, abs(face.x), face.lengths)
    flats = np.array(walker.curvature.flat).T / sizes[:, None]
    flats = np.nan_to_num(flats / abs(flats).max(axis=0))
    ways = flats @ np.linalg.lstsq(flats, (np.array(parts) / sizes).T, rcond=1e-12)[0]
    return [way * sizes for way in ways.T if abs(way).max() > 0.9]


def _can_project(walker: Walker) -> bool:
    return walker.dense and len(walker.face.x) <= _MOST_PROJECTED


def _distinct(groups: list[Array]) -> list[Array]:
    return list({group.tobytes(): group for group in groups}.values())
