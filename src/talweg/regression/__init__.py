"""Linear models by name: the fits, paths and cross-validation of the estimators and the command."""

from talweg.regression.blocks import BlockData, data_of
from talweg.regression.data import Data
from talweg.regression.fitting import fit, path
from talweg.regression.prediction import labels, log_probabilities, predict, probabilities, scores
from talweg.regression.results import Fit, Fits
from talweg.regression.specification import CLASSIFYING, LOSSES, PENALTIES, Specification
from talweg.regression.validation import Validation, cross_validate

__all__ = [
    "CLASSIFYING",
    "LOSSES",
    "PENALTIES",
    "BlockData",
    "Data",
    "Fit",
    "Fits",
    "Specification",
    "Validation",
    "cross_validate",
    "data_of",
    "fit",
    "labels",
    "log_probabilities",
    "path",
    "predict",
    "probabilities",
    "scores",
]
