"""Solving the Newton system, by conjugate gradients while they are quicker than Cholesky."""

import math
from typing import Any

import numpy as np

from mmot.kernels.hessian import Triangle, cholesky_solve, conjugate_gradients, split_dense
from mmot.types import Floats

DIRECT_LIMIT = 6e10
"""Operations past which no dense factorisation is begun: Ctrl-C cannot stop one."""


def direct_work(sizes: list[int]) -> float:
    """About how many nanoseconds a factorisation takes, with the largest block eliminated."""
    largest = max(sizes)
    rest = sum(sizes) - largest
    flops = rest * rest * (largest + rest / 3)
    return flops / 35 + 6.0 * rest * sum(sizes) if flops < DIRECT_LIMIT else math.inf


class NewtonSystem:
    """Solves (I + L + L') x = b, where L has no entries within the blocks of the given sizes."""

    def __init__(self, sizes: list[int]) -> None:
        largest = int(np.argmax(sizes))
        self._block = slice(sum(sizes[:largest]), sum(sizes[: largest + 1]))
        self._direct_work = direct_work(sizes)
        self._direct_turns = 0

    def solve(self, lower: Triangle, right: Floats, tol: float) -> Floats:
        step_work = 2.0 * len(lower.values) + 20.0 * len(right)
        steps = int(min(self._direct_work / step_work, 1e9 / step_work + 20, 3000))
        self._direct_turns -= 1
        if self._direct_work == math.inf or (steps >= 12 and self._direct_turns < 0):
            x, taken = conjugate_gradients(lower, right, tol, steps)
            if taken < steps or self._direct_work == math.inf:
                return x
            self._direct_turns = 6
        return self._direct(lower, right)

    def _direct(self, lower: Triangle, right: Floats) -> Floats:
        """Cholesky on the Schur complement of the largest block, which is the identity."""
        block = self._block
        rest, link = split_dense(lower, block.start, block.stop)
        if not len(rest):
            return right
        # All through numpy: scipy's BLAS has its own threads, and the two pools stall each other.
        rest -= link @ link.T
        try:
            factor: Any = np.linalg.cholesky(rest)
        except np.linalg.LinAlgError:
            return conjugate_gradients(lower, right, 1e-3, 100)[0]
        others = np.concatenate([right[: block.start], right[block.stop :]]) - link @ right[block]
        cholesky_solve(factor, others)
        own = right[block] - others @ link
        return np.concatenate([others[: block.start], own, others[block.start :]])
