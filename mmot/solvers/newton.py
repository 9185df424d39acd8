"""Solving the Newton system, by conjugate gradients while they are quicker than Cholesky."""

import math

import numpy as np
from scipy.linalg import blas, lapack

from mmot.kernels.hessian import Triangle, conjugate_gradients, split_dense
from mmot.types import Floats

DIRECT_LIMIT = 6e10
"""Operations past which no dense factorisation is begun: Ctrl-C cannot stop one."""


def direct_work(sizes: list[int]) -> float:
    """About how many nanoseconds a factorisation takes, with the largest block eliminated."""
    largest = max(sizes)
    rest = sum(sizes) - largest
    flops = rest * rest * (largest + rest / 3)
    return flops / 40 + 4.0 * rest * sum(sizes) if flops < DIRECT_LIMIT else math.inf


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
        schur = blas.dsyrk(-1.0, link.T, 1.0, rest.T, trans=1, overwrite_c=True)
        factor, failed = lapack.dpotrf(schur, clean=False, overwrite_a=True)
        if failed:
            return conjugate_gradients(lower, right, 1e-3, 100)[0]
        others = np.concatenate([right[: block.start], right[block.stop :]])
        others = blas.dgemv(-1.0, link.T, right[block], 1.0, others, trans=1)
        others = lapack.dpotrs(factor, others)[0]
        own = blas.dgemv(-1.0, link.T, others, 1.0, right[block])
        return np.concatenate([others[: block.start], own, others[block.start :]])
