"""ASTGI: forecasting irregular time series as clouds of points (Liu et al., 2026)."""

from iclr26lib.data.series import IrregularSeries
from iclr26lib.papers.astgi.baselines import GRUD, HistoryMean, LastValue, Ridge
from iclr26lib.papers.astgi.forecaster import Errors, Forecaster
from iclr26lib.papers.astgi.layers import Propagation, Readout
from iclr26lib.papers.astgi.model import ASTGI
from iclr26lib.papers.astgi.training import fit_forecaster, fit_ridge, train
from iclr26lib.papers.astgi.windows import Batch, Windows

__all__ = [
    "ASTGI",
    "GRUD",
    "Batch",
    "Errors",
    "Forecaster",
    "HistoryMean",
    "IrregularSeries",
    "LastValue",
    "Propagation",
    "Readout",
    "Ridge",
    "Windows",
    "fit_forecaster",
    "fit_ridge",
    "train",
]
