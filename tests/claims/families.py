"""Every family of models. A family draws a model from a generator, solves it and judges it."""

from . import convex, curves, functionals, likelihoods, nonconvex
from .verdict import Family

#: Seeds go to these in turn.
FAMILIES: dict[str, Family] = {
    **convex.FAMILIES,
    "smooth": nonconvex.smooth,
    "constrained": nonconvex.constrained,
    "relaxed": nonconvex.relaxed,
    "minimize": nonconvex.minimize,
    "curve_fits": curves.curve_fits,
    "likelihoods": likelihoods.likelihoods,
    "functionals": functionals.functionals,
}
