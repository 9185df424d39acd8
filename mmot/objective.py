"""The terms of the primal and dual objectives, shared by the solvers and by `verify`."""

import math

import numpy as np

from mmot.problem import Problem
from mmot.types import EPS, Floats, Vectors


def marginal_error(problem: Problem, marginals: Vectors) -> float:
    """The largest L1 error of a fixed marginal, per unit mass; for partial plans, the excess."""
    misses = [marginals[i] - problem.weights[i] for i in problem.fixed]
    if problem.moved is not None:
        misses = [np.maximum(miss, 0) for miss in misses]
        misses.append(np.array([marginals[0].sum() - problem.moved]))
    return max((float(np.abs(miss).sum()) for miss in misses), default=0.0) / problem.mass


def relative_entropy(p: Floats, log_reference: Floats) -> float:
    """sum p log(p / reference)."""
    held = p > 0
    return float(p[held] @ (np.log(p[held]) - log_reference[held]))


def _reference_total(problem: Problem) -> float:
    return math.prod(float(a.sum()) for a in problem.weights)


def penalties(problem: Problem, marginals: Vectors) -> float:
    """What an unbalanced objective adds to <C, P> + reg * sum P log(P / R)."""
    if not problem.unbalanced or problem.reg is None:
        return 0.0
    mass = float(marginals[problem.constrained[0]].sum())
    total = problem.reg * (_reference_total(problem) - mass)
    for axis in set(problem.constrained) - set(problem.fixed):
        a = problem.weights[axis]
        divergence = relative_entropy(marginals[axis], np.log(a)) - mass + a.sum()
        total += problem.firmness[axis] * divergence
    return float(total)


def least_pairing(problem: Problem, potentials: Vectors) -> tuple[float, float]:
    """The least that sum_i <f_i, marginal_i> plus penalties can be, and its rounding error."""
    total = size = 0.0
    for axis in problem.constrained:
        a, f, rho = problem.weights[axis], potentials[axis], problem.firmness[axis]
        if rho < math.inf:
            f = np.where(a > 0, -rho * np.expm1(-f / rho), 0.0)
        elif problem.moved is not None:
            order = np.argsort(f)
            f, a = f[order], a[order]
            a = np.clip(problem.moved - np.append(0, np.cumsum(a[:-1])), 0, a)
        terms = a * f
        total, size = total + float(terms.sum()), size + float(np.abs(terms).sum())
    return total, (len(problem.constrained) + 2) * EPS * size


def entropic_dual(problem: Problem, potentials: Vectors, mass: float) -> float:
    """The dual value at potentials whose Gibbs plan has the total `mass`."""
    reference = _reference_total(problem) if problem.unbalanced else problem.mass
    return least_pairing(problem, potentials)[0] - (problem.reg or 0.0) * (mass - reference)
