"""Tsetlin machines trained by tmd: scikit-learn estimators, and a client for the daemon's jobs."""

from tmclient.client import Client, Job
from tmclient.errors import (
    BadInputError,
    CancelledError,
    DataWarning,
    Error,
    JobError,
    NoDaemonError,
    NotFoundError,
    RefusedError,
)
from tmclient.estimators import TsetlinClassifier, TsetlinRegressor

__all__ = [
    "BadInputError",
    "CancelledError",
    "Client",
    "DataWarning",
    "Error",
    "Job",
    "JobError",
    "NoDaemonError",
    "NotFoundError",
    "RefusedError",
    "TsetlinClassifier",
    "TsetlinRegressor",
]
