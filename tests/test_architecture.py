"""A package imports only from the rows above it."""

import ast
from pathlib import Path

import pytest

import talweg

ROOT = Path(talweg.__file__).parent
ROWS = """
    arrays errors interrupts loading results kernels linear functions derivatives forms solvers
    expressions reformulate routes stats inference explanation attempts candidates
    solving running sweeping blockwise expectations continuum problem transforms
"""
RANKS = {name: rank for rank, name in enumerate(ROWS.split())}
RANKS["relaxation"] = RANKS["problem"]  # A relaxation is a Problem, and a Problem makes one.
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.rglob("*.py"))


def imported_packages(module):
    for node in ast.walk(ast.parse((ROOT / module).read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for package, _, rest in (name.partition(".") for name in names):
            if package == "talweg":
                yield rest.partition(".")[0]


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_come_from_rows_above(module):
    top_level = len(RANKS)
    own = RANKS.get(module.parts[0].removesuffix(".py"), top_level)
    assert [name for name in imported_packages(module) if RANKS.get(name, top_level) > own] == []
