"""Fit a plain Python function to data."""

from talweg.curves.fitting import curve_fit
from talweg.curves.result import CurveFit

__all__ = ["CurveFit", "curve_fit"]
