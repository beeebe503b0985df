"""The `talweg` command. Nothing numerical is imported until the arguments have been read."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from talweg.cli import arguments, terminal
from talweg.errors import ModelError, NoValueError

#: Besides these, 0 is success, 1 a fit without its certificate, and 2 a faulty command line.
BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 3, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    terminal.prepare()
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:  # After the help, or a faulty command line.
        return int(stop.code or 0)
    except KeyboardInterrupt:
        terminal.say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return BROKEN_PIPE
    except OSError as fault:
        terminal.say(f"error: {fault.filename or 'Output'}: {fault.strerror or fault}.")
        if fault.filename is None:
            _discard_output()
    except MemoryError:
        terminal.say("error: There is not enough memory. Try fewer rows or columns.")
    return BAD_INPUT


def _run(argv: Sequence[str] | None) -> int:
    options = arguments.parse(argv)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_, **__: terminal.say(f"warning: {message}")
        try:
            return import_module(f"talweg.cli.{options.command}").run(options)
        except (ModelError, NoValueError) as fault:
            mend = arguments.mend(options.command, getattr(fault, "kind", ""))
            terminal.say(f"error: {fault} {mend}".rstrip())
            return BAD_INPUT


def _discard_output() -> None:
    """Python flushes once more as it exits, and would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
