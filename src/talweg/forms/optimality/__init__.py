"""What can be shown about a point of a smooth problem. Solvers award no status themselves."""

from talweg.forms.optimality.runaway import ran_off, violation
from talweg.forms.optimality.verdict import Verdict, judge

__all__ = ["Verdict", "judge", "ran_off", "violation"]
