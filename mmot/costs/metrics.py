"""Cost matrices between point sets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmot import checks
from mmot.memory import require_room
from mmot.types import Floats

Metric = str | Callable[[Floats, Floats], Any]

LINE_POWERS = {"sqeuclidean": 2, "euclidean": 1, "cityblock": 1, "chebyshev": 1}
"""Metrics that are the convex function |x - y| ** power on the line."""


def metric_matrix(x: Floats, y: Floats, metric: Metric, weight: float, name: str) -> Floats:
    """`weight` times the metric between each point of `x` and each of `y`."""
    from scipy.spatial.distance import cdist

    require_room((len(x), len(y)), name, "use fewer points, or mmot.FunctionCost")
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        if callable(metric):
            matrix = cdist(x, y, lambda a, b: np.asarray(metric(a, b)).item())
        elif metric == "coulomb":
            matrix = 1 / cdist(x, y)
        else:
            matrix = cdist(x, y, metric)
        matrix *= weight
    checks.check_cost_values(matrix, name)
    return matrix
