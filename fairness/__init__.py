"""Project scores to fairness between groups, at the least cost in squared error."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairness._audit import Audit, GroupAudit, audit
    from fairness._constraints import DisparateImpact, KolmogorovSmirnov, MeanVariance
    from fairness._metrics import (
        disparate_impact,
        ks_disparity,
        mean_variance,
        wasserstein_disparity,
    )
    from fairness._project import cost_of_fairness, project
    from fairness._projection import FairProjection
    from fairness._regressor import FairRegressor

__all__ = [
    "Audit",
    "DisparateImpact",
    "FairProjection",
    "FairRegressor",
    "GroupAudit",
    "KolmogorovSmirnov",
    "MeanVariance",
    "audit",
    "cost_of_fairness",
    "disparate_impact",
    "ks_disparity",
    "mean_variance",
    "project",
    "wasserstein_disparity",
]

# Names load on first use, so that `mmot-fair --help` waits for neither numba nor scikit-learn.
_HOMES = {
    "_audit": ("Audit", "GroupAudit", "audit"),
    "_constraints": ("DisparateImpact", "KolmogorovSmirnov", "MeanVariance"),
    "_metrics": ("disparate_impact", "ks_disparity", "mean_variance", "wasserstein_disparity"),
    "_project": ("cost_of_fairness", "project"),
    "_projection": ("FairProjection",),
    "_regressor": ("FairRegressor",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in ("dask", "plot"):
        return import_module(f"fairness.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'fairness' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fairness.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
