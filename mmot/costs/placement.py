"""Costs whose arrays may live on a GPU: checking them there, and choosing their precision."""

import math
from typing import Any

import numpy as np

from mmot import arrays, checks
from mmot.costs.base import Cost
from mmot.types import Array

SINGLE_EPS = float(np.finfo(np.float32).eps)


def cost_array(values: Any, name: str) -> tuple[Array, float]:
    """A checked array of costs, left on its device, and its least entry."""
    if arrays.on_device(values) and not getattr(values, "requires_grad", False):
        xp = arrays.namespace(values)
        if xp.isdtype(values.dtype, ("bool", "integral", "real floating")):
            single = values.dtype == xp.float32
            array = values if single else xp.astype(values, xp.float64, copy=False)
            least = float(xp.min(array)) if math.prod(array.shape) else math.inf
            if least > -math.inf:
                return xp.reshape(xp.reshape(array, (-1,)), tuple(array.shape)), least
            values = arrays.to_host(array)  # to name the place of the fault
    array = checks.real_array(values, name)
    return array, checks.check_cost_values(array, name)


def in_precision(array: Array, cost: Cost, reg: float, tol: float) -> Array:
    """`array` in float64, unless it is float32 and the rounding of C / reg stays under `tol`."""
    if arrays.is_single(array) and tol:
        sample = np.abs(cost.sample_values())
        if 4 * SINGLE_EPS * (sample[sample < math.inf].max(initial=0) / reg + 20) <= tol:
            return array
    return arrays.double(array)
