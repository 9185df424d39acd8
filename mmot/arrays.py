"""The few steps on large arrays that differ between numpy and other Array API libraries.

Large arrays stay where they live, such as on a GPU. Vectors over points stay in numpy.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mmot.compiled import thread_count, thread_map
from mmot.kernels import exponential
from mmot.types import Array, Floats, Ints

THREADED = 1 << 20
BETWEEN_SIGNALS = 1 << 27


def namespace(array: Array) -> Any:
    if isinstance(array, np.ndarray | np.generic):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def on_device(values: Any) -> bool:
    """Whether `values` is a PyTorch or CuPy array on a GPU. Any other is read through numpy."""
    return getattr(values, "is_cuda", False) is True or type(values).__module__ == "cupy"


def is_single(array: Array) -> bool:
    return bool(array.dtype == namespace(array).float32)


def double(array: Array) -> Array:
    xp = namespace(array)
    return array if array.dtype == xp.float64 else xp.astype(array, xp.float64)


def copied(array: Array) -> Array:
    """A copy in C order."""
    xp = namespace(array)
    if xp is np:
        return array.copy()
    return xp.reshape(xp.asarray(xp.reshape(array, (-1,)), copy=True), tuple(array.shape))


def entries(array: Array, indices: Sequence[Ints]) -> Array:
    """``array[indices]``, for one host array of indices on each axis."""
    return array[tuple(beside(index, array) for index in indices)]


def to_host(array: Array) -> Floats:
    """A float64 numpy array with the same values."""
    if namespace(array) is not np:
        from array_api_compat import to_device

        array = to_device(array, "cpu")
    return np.asarray(array, dtype=np.float64)


def beside(values: np.ndarray, like: Array) -> Array:
    """`values` on the device of `like`, and in its precision if they are floats."""
    xp = namespace(like)
    if xp is np:
        return values
    dtype = like.dtype if values.dtype.kind == "f" else None
    return xp.asarray(np.require(values, requirements=["C", "W"]), dtype=dtype, device=like.device)


def trusted(like: Array) -> float:
    """The least sum of results of `exp_affine` that dwarfs what was flushed to zero."""
    return 1e-24 if is_single(like) else 1e-125


def _in_slices(work: Callable[[slice], None], count: int, each: int) -> None:
    """Run `work` over range(count), where an item takes about `each` nanoseconds.

    Large jobs use all cores, in slices so short that Ctrl-C is heard.
    """
    if count * each < THREADED:
        work(slice(None))
        return
    step = max(1, min(-(-count // thread_count()), BETWEEN_SIGNALS // each))
    thread_map(work, [slice(first, first + step) for first in range(0, count, step)])


def exp_affine(
    matrix: Array, scale: float, rows: Array, columns: Array, out: Array = None
) -> Array:
    """exp(scale * matrix + rows[:, None] + columns). numpy writes it into `out`, if given."""
    xp = namespace(matrix)
    if xp is not np:
        exponents = scale * matrix
        exponents += columns
        exponents += rows[:, None]
        return xp.exp(exponents)
    out = np.empty(matrix.shape) if out is None else out
    _in_slices(
        lambda s: exponential.exp_affine(matrix[s], scale, rows[s], columns, out[s]), *matrix.shape
    )
    return out


def row_peaks(matrix: Array, scale: float, columns: Array) -> Array:
    """The maximum over each row of scale * matrix + columns."""
    xp = namespace(matrix)
    if xp is not np:
        return xp.max(scale * matrix + columns, axis=1)
    peaks = np.empty(len(matrix))
    _in_slices(lambda s: exponential.row_peaks(matrix[s], scale, columns, peaks[s]), *matrix.shape)
    return peaks


def finite_or_zero(values: Array) -> Array:
    """`values`, with 0 for -inf: a shift that is safe to subtract."""
    xp = namespace(values)
    return xp.where(values > -math.inf, values, xp.zeros_like(values))


def log(values: Array) -> Array:
    """The logarithm, with -inf for 0 and no warning."""
    with np.errstate(divide="ignore"):
        return namespace(values).log(values)


def log_sum_rows(matrix: Array, scale: float, columns: Array) -> Array:
    """log(sum(exp(scale * matrix + columns))) over each row."""
    peaks = finite_or_zero(row_peaks(matrix, scale, columns))
    return peaks + log(namespace(matrix).sum(exp_affine(matrix, scale, -peaks, columns), axis=1))


def exact_log_products(left: Array, right: Array, wanted: Array) -> Array:
    """log(sum(exp(left[b, i] + right[b, j]))) at each place where `wanted[b, i, j]` is true."""
    xp = namespace(left)
    if xp is not np:
        b, i, j = xp.nonzero(wanted)
        step, zeros = max(1, (1 << 26) // left.shape[2]), xp.zeros_like(left[0, 0])
        parts = (slice(first, first + step) for first in range(0, b.shape[0], step))
        return xp.concat(
            [log_sum_rows(left[b[s], i[s]] + right[b[s], j[s]], 1.0, zeros) for s in parts]
        )
    places = np.stack(np.nonzero(wanted), axis=1)
    out = np.empty(len(places))
    _in_slices(
        lambda s: exponential.exact_log_products(left, right, places[s], out[s]),
        len(places),
        left.shape[2],
    )
    return out


def max_products(left: Floats, right: Floats) -> Floats:
    """out[b, i, j] = max(left[b, i] + right[b, j])."""
    out = np.empty((len(left), left.shape[1], right.shape[1]))
    if len(left) > 1:
        _in_slices(
            lambda s: exponential.max_products(left[s], right[s], out[s]),
            len(left),
            left.shape[1] * right[0].size // 8,
        )
    else:
        _in_slices(
            lambda s: exponential.max_products(left[0, s][None], right, out[0, s][None]),
            left.shape[1],
            right.size // 8,
        )
    return out


def weighted_rows(mass: Array, cost: Array, columns: Array) -> Array:
    """(mass * cost) @ columns, where 0 * inf is 0."""
    xp = namespace(mass)
    if xp is not np:
        return xp.where(mass > 0, mass * cost, xp.zeros_like(mass)) @ columns
    out = np.empty(len(mass))
    exponential.weighted_rows(mass, cost, columns, out)
    return out
