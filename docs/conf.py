"""Sphinx's settings for the manual: `make docs`."""

import re

from talweg import __version__ as release  # noqa: F401

project = "talweg"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3

# Docstrings mark code as Markdown does.
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True}


def _keep_bars(app, what, name, value, options, lines):
    """In a docstring, |x| is a norm and not a substitution."""
    lines[:] = [re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line) for line in lines]


def _is_foreign(app, what, name, value, skip, options):
    return skip or (getattr(value, "__module__", None) or "").startswith("sklearn")


def setup(app):
    app.connect("autodoc-process-docstring", _keep_bars)
    app.connect("autodoc-skip-member", _is_foreign)
