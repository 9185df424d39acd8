"""The Gibbs measure of the barycenter cost, as a star round a hidden centre.

With weights that sum to 1, sum_i w_i |x_i - y|^2 = C(x) + |y - b(x)|^2. So exp(-C / reg) is
the integral over y of prod_i exp(-w_i |x_i - y|^2 / reg), up to a constant, and each factor
splits by coordinate. A uniform grid integrates a Gaussian with exponentially small error.
"""

import math

import numpy as np

from mmot.gibbs.graph import GraphGibbs
from mmot.types import Floats, Vectors

STEP = 0.6
"""In units of sqrt(reg). The relative error is 2 exp(-(pi / STEP)^2) = 2.5e-12 a coordinate."""
MARGIN = 5.0
"""In units of sqrt(reg). The grid misses a share erfc(MARGIN) = 1.5e-12 at most."""


def grid_shape(low: Floats, high: Floats, reg: float) -> tuple[int, ...]:
    """Nodes along each coordinate, for centres between `low` and `high`."""
    spans = np.minimum((high - low) / math.sqrt(reg), 1e18) + 2 * MARGIN
    return tuple(math.ceil(span / STEP) + 1 for span in spans)


class CentreGibbs(GraphGibbs):
    def __init__(self, points: Vectors, weights: Floats, low: Floats, high: Floats, reg: float):
        k, hidden, unit = len(points), grid_shape(low, high, reg), math.sqrt(reg)
        matrices = {
            (i, k + d): w * np.subtract.outer(x[:, d] - low[d], unit * (STEP * np.arange(n) - MARGIN)) ** 2
            for d, n in enumerate(hidden)
            for i, (x, w) in enumerate(zip(points, weights))
        }
        level = len(hidden) * math.log(STEP / math.sqrt(math.pi))
        super().__init__(tuple(map(len, points)), matrices, reg, hidden, level)
        self._blur = len(hidden) * reg / 2

    def mean_cost(self, h: Vectors) -> float:
        return super().mean_cost(h) - self._blur * float(np.exp(self.log_marginal(h, 0)).sum())
