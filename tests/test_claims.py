"""A sample of the seeded models in `claims/`. `python -m tests.claims` runs any number."""

import pytest
from claims.families import FAMILIES
from claims.harness import trial

SAMPLE = 12


@pytest.mark.parametrize("family", FAMILIES)
def test_no_claim_is_false(family):
    verdicts = [(seed, verdict) for seed in range(SAMPLE) for verdict in trial(family, seed)]
    assert [(seed, verdict) for seed, verdict in verdicts if verdict.faults] == []
    assert sum(verdict.is_unfinished for _, verdict in verdicts) <= len(verdicts) / 4
