"""Lower a convex model to a `Conic`."""

from talweg.reformulate.conic.lowering import Lowered, centred, check, lower

__all__ = ["Lowered", "centred", "check", "lower"]
