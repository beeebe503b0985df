"""Lower a convex model to a `Conic`."""

from talweg.reformulate.conic.lowering import Lowered, check, lower

__all__ = ["Lowered", "check", "lower"]
