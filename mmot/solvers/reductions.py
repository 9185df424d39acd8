"""Steps that make a problem simpler before a solver sees it, and undo that on its result."""

import math
from dataclasses import replace

import numpy as np

from mmot.costs.wrappers import Restricted, pad, relabelled
from mmot.errors import InfeasibleError
from mmot.plans.base import Plan
from mmot.plans.factored import PaddedPlan
from mmot.plans.sparse import SparsePlan
from mmot.problem import Options, Problem
from mmot.result import Result
from mmot.solvers.certificate import checked_price
from mmot.solvers.entropic import solve_entropic
from mmot.solvers.exact import solve_exact
from mmot.solvers.gluing import glued_potentials, glued_result, parts_of
from mmot.solvers.partial import solve_partial
from mmot.types import Floats, Ints

WEIGHTLESS = 1e-100
"""A point with a smaller share of its marginal is treated as having no weight."""


def solve_reduced(problem: Problem, options: Options) -> Result:
    """Solve by the exact or the entropic solver, after every reduction that applies."""
    problem = replace(problem, weights=[np.array(a) for a in problem.weights])
    keep = [np.flatnonzero(a > WEIGHTLESS * a.max()) for a in problem.weights]
    if tuple(map(len, keep)) != problem.shape:
        return _without_empty_points(problem, options, keep)
    if problem.fixed:
        cost, offset = problem.cost.without_offset()
        if offset:
            return _with_offset(replace(problem, cost=cost), options, offset)
    return _solve_whole_or_parts(problem, options)


def _solve_whole_or_parts(problem: Problem, options: Options) -> Result:
    if problem.moved is not None:
        return solve_partial(problem, options, solve_reduced)
    parts = parts_of(problem)
    if parts is None:
        return (solve_exact if problem.reg is None else solve_entropic)(problem, options)
    results = []
    # Errors add up along the parts, so each gets its share of the tolerance.
    each = replace(
        options, tol=max(options.tol / len(parts), min(options.tol, 1e-11)), potentials=None
    )
    for axes, part in parts:
        try:
            results.append(_solve_whole_or_parts(part, each))
        except InfeasibleError as error:
            if error.place:
                raise InfeasibleError.at_point(axes[error.place[0]], error.place[1]) from None
            raise
    if problem.reg is None:
        return glued_result(problem, options, [axes for axes, _ in parts], results)
    potentials = glued_potentials(problem, [axes for axes, _ in parts], results)
    return solve_entropic(problem, replace(options, potentials=potentials))


def _with_offset(problem: Problem, options: Options, offset: float) -> Result:
    """A constant in the cost goes to the potentials of the first fixed axis."""

    def raised(f: list[Floats], by: float) -> list[Floats]:
        return [v + by if axis == problem.fixed[0] else v for axis, v in enumerate(f)]

    if options.potentials is not None:
        options = replace(options, potentials=raised(list(options.potentials), -offset))
    result, total = _solve_whole_or_parts(problem, options), offset * problem.mass
    return replace(
        result,
        value=result.value + total,
        value_linear=result.value_linear + total,
        lower_bound=result.lower_bound + total,
        _potentials=raised(result.potentials, offset),
    )


def _without_empty_points(problem: Problem, options: Options, keep: list[Ints]) -> Result:
    cost = problem.cost.take(keep) or Restricted(problem.cost, keep)
    smaller = replace(
        problem, cost=cost, weights=[a[rows] for a, rows in zip(problem.weights, keep)]
    )
    start = options.potentials and [f[rows] for f, rows in zip(options.potentials, keep)]
    try:
        result = solve_reduced(smaller, replace(options, potentials=start))
    except InfeasibleError as error:
        if error.place:
            axis, index = error.place
            raise InfeasibleError.at_point(axis, int(keep[axis][index])) from None
        raise
    plan: Plan = PaddedPlan(problem.shape, result.plan, keep)
    if isinstance(result.plan, SparsePlan):
        plan = SparsePlan(problem.shape, relabelled(keep, result.plan.indices), result.plan.mass)
    if problem.reg is not None:
        return replace(result, plan=plan, _potentials=_softly_extended(problem, keep, result))
    # Each tuple that breaks feasibility holds a new point, so one shift of those mends them all.
    padded = pad(problem.shape, keep, result.potentials, 0.0)
    least = checked_price(problem.cost, padded, 0.0, 1, options.clock.proof_deadline()).bound
    if least == -math.inf:
        options.clock.proof_abandoned = True
        return replace(result, plan=plan, _potentials=padded, status=options.clock.stopped_status())
    potentials = pad(problem.shape, keep, result.potentials, max(-least, 0.0) * (1 + 1e-9))
    return replace(result, plan=plan, _potentials=potentials)


def _softly_extended(problem: Problem, keep: list[Ints], result: Result) -> list[Floats]:
    """Give points without weight the potentials that they would tend to as their weight fell."""
    reg, potentials = problem.reg or 0.0, pad(problem.shape, keep, result.potentials, 0.0)
    h = [np.full(n, -np.inf) for n in problem.shape]
    for logs, rows, f, a in zip(h, keep, result.potentials, problem.weights):
        logs[rows] = f / reg + np.log(a[rows])
    gibbs = problem.cost.gibbs(reg)
    for axis in gibbs.order:
        if (empty := h[axis] == -np.inf).any():
            probe = [*h[:axis], np.where(empty, 0.0, -np.inf), *h[axis + 1 :]]
            limits = -reg * gibbs.log_marginal(probe, axis) / (1 + reg / problem.firmness[axis])
            np.copyto(potentials[axis], limits, where=empty & np.isfinite(limits))
    return potentials
