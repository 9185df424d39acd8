"""Slow, plain solvers and checks that share no code with the package."""

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import logsumexp


def along(vector, axis, k):
    return np.reshape(vector, [-1 if i == axis else 1 for i in range(k)])


def outer_sum(vectors):
    return sum(along(v, i, len(vectors)) for i, v in enumerate(vectors))


def others(axis, k):
    return tuple(i for i in range(k) if i != axis)


def full_lp(tensor, weights, free=(), mass=None):
    """The optimal value by scipy on every allowed tuple, or None if there is no plan."""
    tuples = np.argwhere(np.isfinite(tensor))
    if not len(tuples):
        return None
    axes = [i for i in range(tensor.ndim) if i not in free]
    ones, columns = np.ones(len(tuples)), np.arange(len(tuples))
    rows = sparse.vstack(
        [
            sparse.csr_array((ones, (tuples[:, i], columns)), (tensor.shape[i], len(ones)))
            for i in axes
        ]
    )
    totals = np.concatenate([weights[i] for i in axes])
    if mass is None:
        constraints = {"A_eq": rows, "b_eq": totals}
    else:
        constraints = {"A_ub": rows, "b_ub": totals, "A_eq": ones[None], "b_eq": [mass]}
    options = {
        "presolve": False,
        "primal_feasibility_tolerance": 1e-10,
        "dual_feasibility_tolerance": 1e-10,
    }
    found = linprog(tensor[tuple(tuples.T)], **constraints, method="highs-ds", options=options)
    assert found.status in (0, 2), found.message
    return found.fun if found.status == 0 else None


def strands_a_point(tensor, weights, free):
    """Whether some point with weight lies on no allowed tuple of points with weight."""
    k = tensor.ndim
    held = [
        np.asarray(a) > 0 if i not in free else np.full(len(a), True) for i, a in enumerate(weights)
    ]
    allowed = np.isfinite(tensor[np.ix_(*held)])
    return any(not allowed.any(others(i, k)).all() for i in range(k) if i not in free)


def gibbs_plan(tensor, weights, potentials, reg):
    with np.errstate(divide="ignore"):
        return np.exp(
            outer_sum([np.log(a) + f / reg for a, f in zip(weights, potentials)]) - tensor / reg
        )


def plain_sinkhorn(tensor, weights, reg, sweeps=2000):
    k, logs = tensor.ndim, -tensor / reg + outer_sum([np.log(a) for a in weights])
    for _, axis in itertools.product(range(sweeps), range(k)):
        logs = logs + along(np.log(weights[axis]) - logsumexp(logs, others(axis, k)), axis, k)
    return np.exp(logs)


def entropic_value(tensor, weights, plan, reg):
    with np.errstate(divide="ignore"):
        reference = outer_sum([np.log(a) for a in weights])
    held = plan > 0
    return plan[held] @ (tensor[held] + reg * (np.log(plan[held]) - reference[held]))


def marginal_error(plan, weights, free=()):
    fixed = [i for i in range(plan.ndim) if i not in free]
    misses = [np.abs(plan.sum(others(i, plan.ndim)) - weights[i]).sum() for i in fixed]
    return max(misses) / np.sum(weights[fixed[0]])


def barycenter_tensor(points, w):
    k, w = len(points), np.asarray(w) / np.sum(w)
    xs = [np.reshape(x, (*along(range(len(x)), i, k).shape, -1)) for i, x in enumerate(points)]
    centre = sum(share * x for share, x in zip(w, xs))
    return sum(share * ((x - centre) ** 2).sum(-1) for share, x in zip(w, xs))


def pairwise_tensor(matrices, shape):
    grid, tensor = np.indices(shape), np.zeros(shape)
    for (i, j), matrix in matrices.items():
        tensor += np.asarray(matrix)[grid[i], grid[j]]
    return tensor


def assert_proved(result, tensor, weights, free=(), scale=None):
    """Check an exact result's certificate from its plan and potentials alone."""
    scale = scale or np.abs(tensor[np.isfinite(tensor)]).max() or 1.0
    plan, f = result.plan.to_dense(), result.potentials
    fixed = [i for i in range(tensor.ndim) if i not in free]
    total = np.sum(weights[fixed[0]])
    assert result.converged and result.status == "optimal"
    assert marginal_error(plan, weights, free) <= 1e-9
    assert (tensor - outer_sum(f)).min() >= -1e-11 * scale
    assert all(not f[i].any() for i in free)
    value, dual = plan[plan > 0] @ tensor[plan > 0], sum(f[i] @ weights[i] for i in fixed)
    assert abs(value - result.value) <= 1e-11 * scale * total
    assert abs(value - dual) <= 2e-9 * scale * total
    assert result.lower_bound <= result.value
    assert len(result.plan.mass) <= sum(tensor.shape[i] for i in fixed) - len(fixed) + 1 + tiny(
        weights
    )


def tiny(weights):
    """Points too light to register each get an atom beyond those of the vertex."""
    return sum(int(((a > 0) & (a < 1e-11 * np.sum(a))).sum()) for a in map(np.asarray, weights))
