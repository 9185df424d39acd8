"""The quantile coupling, for costs that are submodular on sorted points."""

from functools import partial

import numpy as np

from mmot.costs.base import Cost
from mmot.plans.sparse import QuantilePlan
from mmot.problem import Problem
from mmot.result import Result
from mmot.staircase import Staircase
from mmot.types import Floats


def serves(problem: Problem) -> bool:
    """Whether the quantile coupling is known to be optimal."""
    all_fixed = len(problem.fixed) == len(problem.shape) and problem.moved is None
    return all_fixed and problem.reg is None and problem.cost.line() is not None


def solve_quantile(problem: Problem) -> Result:
    """Couple equal quantiles, in O(N log N) time and O(N) memory for N points in all.

    The proof needs no search: for a submodular cost, potentials that are tight along a
    staircase through every point are feasible on all tuples, so the gap is zero.
    """
    cost = problem.cost
    stairs = Staircase(cost.line() or [], problem.weights)
    value = problem.mass * cost.staircase_value(stairs)
    plan, potentials = QuantilePlan(stairs, problem.mass), partial(_potentials, cost, stairs)
    return Result(value, value, plan, potentials, value, stairs.error, "optimal", "quantile")


def _potentials(cost: Cost, stairs: Staircase) -> list[Floats]:
    """Each step charges its change in cost to the point that it moves to."""
    rises = np.append(0.0, cost.staircase_rises(stairs))
    potentials = []
    for axis in range(len(stairs.shape)):
        charges = rises[stairs.entry[stairs.span(axis)]]
        # Sums run outwards from the median, so that a far outlier costs the rest no digits.
        middle = np.searchsorted(stairs.edges[stairs.bounds(axis)[:-1]], 0.5, "right") - 1
        below = -np.cumsum(charges[middle:0:-1])[::-1]
        sums = np.concatenate([below, [0.0], np.cumsum(charges[middle + 1 :])])
        potentials.append(stairs.unsort(axis, sums))
    median = np.searchsorted(stairs.edges, [0.5], "right") - 1
    potentials[0] += cost.evaluate(stairs.tuples(median))[0]
    return potentials
