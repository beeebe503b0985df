"""Runs trials in a second process, so that a crash or a hang costs only its own trial."""

import multiprocessing
import traceback
import warnings
import zlib

import numpy as np

import talweg as tw

from .families import FAMILIES
from .verdict import Verdict


def generator(family, seed):
    """A family's models do not change when other families are added."""
    return np.random.default_rng([seed, zlib.crc32(family.encode())])


def trial(family, seed):
    """The verdicts on one model. An exception, or a stray warning, is a crash."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", tw.ConvergenceWarning)
        try:
            return list(FAMILIES[family](generator(family, seed)))
        except Exception:
            return [Verdict("none", "crash", [traceback.format_exc(-3)])]


def _serve(pipe):
    while True:
        try:
            pipe.send(trial(*pipe.recv()))
        except (EOFError, KeyboardInterrupt):
            return


class Worker:
    """A process that is replaced when it dies, or takes more than `patience` seconds."""

    def __init__(self, patience):
        self.patience, self.process = patience, None

    def trial(self, family, seed):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, other_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(other_end,))
            self.process.start()
            other_end.close()
        try:
            self.pipe.send((family, seed))
            if self.pipe.poll(self.patience):
                return self.pipe.recv()
            verdict = Verdict("none", "hang", [f"No answer came in {self.patience:g} seconds."])
        except (EOFError, ConnectionError):
            verdict = Verdict("none", "crash", ["The process died."])
        self.close()
        return [verdict]

    def close(self):
        if self.process is not None:
            self.pipe.close()  # An idle process ends by itself.
            self.process.join(2)
            self.process.kill()
            self.process.join()
            self.process = None
