"""Problems that fall into parts which meet only at fixed marginals."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from mmot import objective
from mmot.kernels.atoms import pair_up
from mmot.plans.sparse import SparsePlan
from mmot.problem import Options, Problem
from mmot.result import Result
from mmot.solvers.corner import marginals_of
from mmot.types import Floats, Ints

Axes = tuple[int, ...]


def parts_of(problem: Problem) -> list[tuple[Axes, Problem]] | None:
    """The parts and their axes, or None if the problem is all of a piece."""
    parts = problem.cost.split(problem.fixed) if problem.fixed else None
    return (
        parts
        and [
            (
                axes,
                replace(
                    problem,
                    cost=cost,
                    weights=[problem.weights[i] for i in axes],
                    firmness=tuple(problem.firmness[i] for i in axes),
                ),
            )
            for axes, cost in parts
        ]
    ) or None


def glued_potentials(problem: Problem, axes: list[Axes], results: list[Result]) -> list[Floats]:
    potentials = [np.zeros(n) for n in problem.shape]
    for own, result in zip(axes, results):
        for axis, f in zip(own, result.potentials):
            potentials[axis] += f
    return potentials


def glued_result(
    problem: Problem, options: Options, axes: list[Axes], results: list[Result]
) -> Result:
    """Values, bounds and potentials of exact parts add up, and so their proofs carry over."""
    plans = [cast(SparsePlan, result.plan) for result in results]
    plan = SparsePlan(problem.shape, *_glue(len(problem.shape), axes, plans))
    error = objective.marginal_error(problem, marginals_of(problem, plan.indices, plan.mass))
    value, bound = math.fsum(r.value for r in results), math.fsum(r.lower_bound for r in results)
    proved = error <= options.tol and all(result.converged for result in results)
    status = "optimal" if proved else options.clock.stopped_status()
    potentials = glued_potentials(problem, axes, results)
    return Result(
        value, value, plan, potentials, bound, error, status, "exact", options.clock.history
    )


def _glue(k: int, axes: list[Axes], plans: list[SparsePlan]) -> tuple[Ints, Floats]:
    """Join the plans in turn. Each join keeps only pointers, so work is linear in the output."""
    mass = plans[0].mass
    earlier: list[Ints] = [np.empty(0, np.int64)]
    own: list[Ints] = [np.arange(len(mass))]
    latest = dict.fromkeys(axes[0], 0)
    for number, plan in enumerate(plans[1:], 1):
        left, right = np.zeros(len(mass), np.int64), np.zeros(len(plan.mass), np.int64)
        for shared in latest.keys() & axes[number]:
            holder, rows = latest[shared], np.arange(len(mass))
            for back in range(number - 1, holder, -1):
                rows = earlier[back][rows]
            left = plans[holder].indices[own[holder][rows], axes[holder].index(shared)]
            right = plan.indices[:, axes[number].index(shared)]
        a, b = np.argsort(left, kind="stable"), np.argsort(right, kind="stable")
        lefts, rights, mass = pair_up(left[a], mass[a], right[b], plan.mass[b])
        earlier.append(a[lefts])
        own.append(b[rights])
        latest.update(dict.fromkeys(axes[number], number))
    tuples, rows = np.empty((len(mass), k), np.int64), np.arange(len(mass))
    for number in reversed(range(len(plans))):
        tuples[:, axes[number]] = plans[number].indices[own[number][rows]]
        rows = earlier[number][rows] if number else rows
    return tuples, mass
