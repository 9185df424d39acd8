"""The Gibbs measure of the barycenter cost, as a star round a hidden centre.

With weights that sum to 1, sum_i w_i |x_i - y|^2 = C(x) + |y - b(x)|^2. So exp(-C / reg) is
the integral over y of prod_i exp(-w_i |x_i - y|^2 / reg), up to a constant, and each factor
splits by coordinate. A uniform grid integrates a Gaussian with exponentially small error.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mmot import arrays
from mmot.gibbs.graph import GraphGibbs
from mmot.memory import array_limit
from mmot.types import Floats, Shape, Vectors


class Grid(NamedTuple):
    """In units of sqrt(reg): the spacing of the centres, and how far they reach past the hull."""

    step: float
    margin: float

    def shape(self, low: Floats, high: Floats, reg: float) -> Shape:
        spans = np.minimum((high - low) / math.sqrt(reg), 1e18) + 2 * self.margin
        return tuple(math.ceil(span / self.step) + 1 for span in spans)


FINE = Grid(0.6, 5.0)
"""The error is 2 exp(-(pi / step)^2) + erfc(margin) = 4e-12 for each coordinate."""
ROUGH = Grid(1.5, 0.5)
"""Good to a few percent, which is enough to start an exact solve."""


class CentreGibbs(GraphGibbs):
    """Marginals come from stored kernels until one underflows, and then from the log domain."""

    def __init__(
        self, points: Vectors, weights: Floats, hull: tuple[Floats, Floats], reg: float, grid: Grid
    ) -> None:
        k, hidden = len(points), grid.shape(*hull, reg)
        nodes = [math.sqrt(reg) * (grid.step * np.arange(n) - grid.margin) for n in hidden]
        matrices = {
            (i, k + d): w * np.subtract.outer(x[:, d] - hull[0][d], nodes[d]) ** 2
            for d in range(len(hidden))
            for i, (x, w) in enumerate(zip(points, weights))
        }
        level = len(hidden) * math.log(grid.step / math.sqrt(math.pi))
        super().__init__(tuple(map(len, points)), matrices, reg, hidden, level)
        self._blur, self._centres = len(hidden) * reg / 2, math.prod(hidden)
        self._kernels: list[tuple[Floats, Floats, Floats]] = []
        """For each axis: all coordinates but the last, the last, and the rows' log scales."""
        if 8 * sum(self.shape) * (self._centres // hidden[-1]) < min(array_limit() // 4, 1 << 29):
            self._kernels = [
                _kernels([matrices[i, k + d] for d in range(len(hidden))], reg) for i in range(k)
            ]
        self._sent: list[Floats | None] = [None] * k
        self._inward = [np.zeros(self._centres)] * k
        self._total = np.full(self._centres, level)

    def sweep_work(self) -> float:
        if not self._kernels:
            return super().sweep_work()
        return self._centres * (0.15 * sum(self.shape) + 10 * len(self.shape)) + 6e4 * len(
            self.shape
        )

    def pair_work(self, axes: list[int]) -> float:
        rows = sum(self.shape[axis] for axis in axes)
        if not self._kernels or 32 * rows * self._centres > array_limit():
            return super().pair_work(axes)
        return self._centres * rows * (4 + rows / 40) + 2e3 * len(axes) ** 2

    def _send(self, h: Vectors) -> bool:
        """Update each axis's message to the centre, and say whether the kernels still serve."""
        for axis, vector in enumerate(h if self._kernels else ()):
            if vector is not self._sent[axis]:
                lead, last, scales = self._kernels[axis]
                top = (logs := vector + scales).max()
                sums = (lead.T @ (last * np.exp(logs - top)[:, None])).ravel()
                if not sums.min() > arrays.trusted(sums):
                    self._kernels = []
                    break
                message = np.log(sums) + top
                self._total = self._total + (message - self._inward[axis])
                self._sent[axis], self._inward[axis] = vector, message
        return bool(self._kernels)

    def log_marginal(self, h: Vectors, axis: int) -> Floats:
        if self._send(h):
            lead, last, scales = self._kernels[axis]
            top = (outward := self._total - self._inward[axis]).max()
            mass = arrays.exp_affine(outward[None], 1.0, np.array([-top]), np.zeros(len(outward)))
            sums = np.einsum("jc,jc->j", lead @ mass.reshape(lead.shape[1], -1), last)
            if sums.min() > arrays.trusted(sums):
                return np.log(sums) + (top + scales + h[axis])
        return super().log_marginal(h, axis)

    def pair_marginals(self, h: Vectors, axes: list[int]) -> dict[tuple[int, int], Floats]:
        """Given the centre the axes are independent, so one product yields every pair."""
        ends = np.cumsum([0, *(self.shape[axis] for axis in axes)])
        if not self._send(h) or 32 * ends[-1] * self._centres > array_limit():
            return super().pair_marginals(h, axes)
        likely = np.flatnonzero(self._total > self._total.max() - 30)
        roots, spans = np.empty((ends[-1], len(likely))), {}
        for axis, first, end in zip(axes, ends, ends[1:]):
            lead, last, scales = self._kernels[axis]
            top, spans[axis] = (logs := h[axis] + scales).max(), slice(first, end)
            a, b = np.divmod(likely, last.shape[1])
            roots[first:end] = lead[:, a] * (last * np.exp(logs - top)[:, None])[:, b]
            roots[first:end] *= np.exp(self._total[likely] / 2 - self._inward[axis][likely] + top)
        roots[roots < 1e-100] = 0.0
        products = roots @ roots.T
        return {(j, i): products[spans[j], spans[i]] for i, j in combinations(axes, 2)}

    def mean_cost(self, h: Vectors) -> float:
        return super().mean_cost(h) - self._blur * float(np.exp(self.log_marginal(h, 0)).sum())

    def detach(self) -> None:
        super().detach()
        self._kernels, self._inward = [], []


def _kernels(matrices: list[Floats], reg: float) -> tuple[Floats, Floats, Floats]:
    least = [matrix.min(axis=1) / reg for matrix in matrices]
    lead = np.zeros((len(least[0]), 1))
    for matrix in matrices[:-1]:
        lead = (lead[:, :, None] + matrix[:, None, :]).reshape(len(lead), -1)
    return (
        arrays.exp_affine(lead, -1 / reg, sum(least[:-1], 0 * least[0]), np.zeros(lead.shape[1])),
        arrays.exp_affine(matrices[-1], -1 / reg, least[-1], np.zeros(matrices[-1].shape[1])),
        -sum(least, 0 * least[0]),
    )
