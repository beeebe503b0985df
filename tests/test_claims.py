"""A sample of the seeded models in `claims/`. `python -m tests.claims` runs any number."""

import pytest
from claims.families import FAMILIES
from claims.harness import trial

SAMPLE = 12
#: Models that were once answered falsely, or not at all.
MENDED = {
    "a level floor that becomes a ridge": ("minimize", 9048),
    "a huge weight whose rounding hid the gap": ("signals", 501504),
    "a fork on a bound": ("constrained", 504034),
    "a huge multiplier that a bound cancels": ("constrained", 602634),
    "multipliers refined from a huge guess": ("constrained", 700260),
    "a ridge beyond where the floor rises": ("minimize", 700571),
    "a walk whose first step underflows": ("likelihoods", 505098),
    "a generalised lasso's false bound": ("trade_off", 285),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_no_claim_is_false(family):
    verdicts = [(seed, verdict) for seed in range(SAMPLE) for verdict in trial(family, seed)]
    assert [(seed, verdict) for seed, verdict in verdicts if verdict.faults] == []
    assert sum(verdict.is_unfinished for _, verdict in verdicts) <= len(verdicts) / 4


@pytest.mark.parametrize("case", MENDED)
def test_a_mended_claim_stays_true(case):
    assert [verdict.faults for verdict in trial(*MENDED[case]) if verdict.faults] == []
