"""Partial transport, reduced to a problem in which everything moves."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmot import objective
from mmot.costs.wrappers import WithRest
from mmot.errors import InfeasibleError
from mmot.plans.sparse import SparsePlan
from mmot.problem import Options, Problem
from mmot.result import Result
from mmot.solvers.certificate import Certificate, checked_price
from mmot.solvers.corner import corner_plan
from mmot.types import EPS


def solve_partial(
    problem: Problem, options: Options, solve: Callable[[Problem, Options], Result]
) -> Result:
    """Solve the larger problem tightly, then certify its real tuples against the caller's."""
    mass, k, clock = problem.mass, len(problem.shape), options.clock
    # No point can send more than the mass, which is also all that a free point needs.
    caps = [
        np.minimum(a, mass) if rho else np.full(len(a), mass)
        for a, rho in zip(problem.weights, problem.firmness)
    ]
    spare = [max(float(a.sum()) - mass, 0.0) for a in caps]
    spare = [rest if rest > 1e-14 * mass else 0.0 for rest in spare]
    weights = [np.append(a, math.fsum(spare[:i] + spare[i + 1 :])) for i, a in enumerate(caps)]
    sample = problem.cost.sample_values()
    cost = WithRest(problem.cost, float(sample.min()) if sample.min() < math.inf else 0.0)
    start = (
        None if options.potentials is None else [np.append(f, f.max()) for f in options.potentials]
    )
    tol = max(0.1 * options.tol * mass / (mass + sum(spare)), min(options.tol, 2e-11))
    whole = Problem(cost, weights, (math.inf,) * k)
    try:
        larger = solve(whole, replace(options, tol=tol, potentials=start))
    except InfeasibleError:
        raise InfeasibleError(
            f"the problem is infeasible: the tuples of finite cost cannot carry mass={mass:g}"
        ) from None

    best = Certificate(problem, options)
    tuples, shares = corner_plan(caps)
    best.offer_plan(tuples, mass * shares)
    if isinstance(larger.plan, SparsePlan):
        real = cost.real(larger.plan.indices)
        best.offer_plan(larger.plan.indices[real], larger.plan.mass[real])
    # A free axis gives up its potentials; what each tuple is sure to get from it goes to the rest.
    f = [
        v[:-1] if rho else np.zeros(len(v) - 1)
        for v, rho in zip(larger.potentials, problem.firmness)
    ]
    if larger.lower_bound > -math.inf:
        least = 0.0
        if len(problem.fixed) < k:
            least = checked_price(problem.cost, f, math.inf, 1, clock.proof_deadline()).bound
        best.offer_bound(f, least)
    if larger.converged:
        best.noise += objective.least_pairing(whole, larger.potentials)[1]
        best.noise += (k + 2) * EPS * abs(cost.idle) * whole.mass
        best.excusable = math.inf
    return best.result()
