"""The entropic solver: ascent on the dual at falling `reg`."""

import math

import numpy as np

from mmot import objective
from mmot.blocks import tuple_sums
from mmot.costs.base import typical_spread
from mmot.errors import InfeasibleError
from mmot.plans.base import Plan
from mmot.plans.factored import GibbsPlan, SumPlan
from mmot.plans.sparse import SparsePlan
from mmot.problem import Options, Problem
from mmot.result import Result
from mmot.solvers.ascent import Ascent
from mmot.solvers.corner import completion, marginals_of
from mmot.types import Floats, Vectors

FALL = 4.0
"""The ratio of one `reg` to the next."""
FIRST = 0.1
"""The first `reg` is at most this share of the costs' spread."""
LONGEST_FALL = 1e8
"""Starting higher than this many times `reg` would leave potentials too large to resolve it."""
STAGE_TOL = 0.03
SUSPICIOUS = 25
"""Iterations at one `reg` after which the problem is checked for a feasible plan."""
PATIENCE = 40
"""Iterations that may pass with no gain above rounding error."""


def solve_entropic(problem: Problem, options: Options) -> Result:
    """Solve a problem whose constrained points all have weight."""
    return _Entropic(problem, options).run()


class _Entropic:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options, self.ascent = problem, options, Ascent(problem)
        self.reg = problem.reg or 0.0
        self.may_be_infeasible = len(problem.fixed) > 1

    def run(self) -> Result:
        problem, start = self.problem, self.options.potentials
        f = [np.zeros(n) for n in problem.shape]
        if start is not None:
            f = [start[i] if rho else f[i] for i, rho in enumerate(problem.firmness)]
            self._begin(self.reg, f)
            self.options.clock.tick(self.ascent.error())
        if start is None or self.ascent.error() > 0.3:
            self._begin(self.reg, self._anneal(f))
        return self._result(self._climb(self.options.tol))

    def _anneal(self, f: list[Floats]) -> list[Floats]:
        """Potentials to start from, extrapolated from those at larger `reg`."""
        ratio = min(FIRST * typical_spread(self.problem.cost.sample_values()) / self.reg, LONGEST_FALL)
        before = None
        for stage in range(int(math.log(max(ratio, 1), FALL)), 0, -1):
            if self.options.spent:
                break
            self._begin(self.reg * FALL**stage, f)
            self._climb(max(STAGE_TOL, self.options.tol))
            f = now = self._potentials()
            if before is not None:
                f = [a + (a - b) / FALL for a, b in zip(now, before)]
            before = now
        return f

    def _begin(self, reg: float, f: Vectors) -> None:
        ascent = self.ascent
        h = [v / reg + logs for v, logs in zip(f, ascent.log_weights)]
        ascent.start(self.problem.cost.gibbs(reg), h)
        for axis in self.problem.fixed:
            if axis in ascent.dead:
                raise InfeasibleError.at_point(axis, int(np.argmax(ascent.dead[axis])))

    def _potentials(self) -> list[Floats]:
        ascent = self.ascent
        return [ascent.gibbs.reg * (v - logs) for v, logs in zip(ascent.point.h, ascent.log_weights)]

    def _climb(self, tol: float) -> bool:
        """Iterate at the current `reg`, and say whether `tol` was met."""
        ascent, options = self.ascent, self.options
        best, idle, steps, error = math.inf, 0, 0, ascent.error(tol)
        while not error <= tol:
            best, idle = (error, 0) if error < 0.9 * best else (best, idle + (not ascent.gain > ascent.noise))
            if (steps == SUSPICIOUS or idle > PATIENCE) and self.may_be_infeasible:
                from mmot.solvers.exact import require_feasible

                require_feasible(self.problem, options)
                self.may_be_infeasible = False
            if options.spent or idle > PATIENCE:
                return ascent.error() <= tol
            ascent.step(tol)
            steps, error = steps + 1, ascent.error(tol)
            options.clock.tick(error)
        return True

    def _result(self, converged: bool) -> Result:
        problem, ascent, clock = self.problem, self.ascent, self.options.clock
        status = "converged" if converged else clock.stopped_status()
        f, marginals = self._potentials(), list(problem.weights)
        for axis, logs in zip(ascent.axes, ascent.log_marginals()):
            marginals[axis] = np.exp(logs)
        value = sum(float(f[i] @ marginals[i]) for i in ascent.axes)
        value += objective.penalties(problem, marginals)
        for axis, dead in ascent.dead.items():
            f[axis][dead] = 745 * problem.firmness[axis]  # where its target underflows to 0
        bound = objective.entropic_dual(problem, f, float(marginals[ascent.axes[0]].sum()))
        error, gibbs = ascent.error(), ascent.gibbs
        feasible = self._rounded() if status == "time_limit" and not problem.unbalanced else None
        if feasible is None:
            plan: Plan = GibbsPlan(gibbs, ascent.point.h)
            linear = gibbs.mean_cost(ascent.point.h)
        else:
            plan, value, linear, error = feasible
        gibbs.detach()
        return Result(value, linear, plan, f, bound, error, status, "sinkhorn", clock.history)

    def _rounded(self) -> tuple[Plan, float, float, float] | None:
        """A feasible plan, its value, cost and error: the iterate scaled down, plus a few atoms."""
        problem, gibbs, log_weights = self.problem, self.ascent.gibbs, self.ascent.log_weights
        h = list(self.ascent.point.h)
        for axis in problem.fixed:
            h[axis] = h[axis] + np.minimum(0, log_weights[axis] - gibbs.log_marginal(h, axis))
        marginals = [np.exp(gibbs.log_marginal(h, axis)) for axis in range(len(h))]
        tuples, extra = completion(problem, marginals)
        costs = problem.cost.values(tuples)
        if not np.isfinite(costs).all():
            return None
        held, log_reference = np.exp(tuple_sums(h, tuples) - costs / self.reg), tuple_sums(log_weights, tuples)
        entropy = sum(float((h[i] - log_weights[i]) @ marginals[i]) for i in problem.fixed)
        entropy += objective.relative_entropy(held + extra, log_reference)
        entropy -= objective.relative_entropy(held, log_reference)
        filled = [a + b for a, b in zip(marginals, marginals_of(problem, tuples, extra))]
        return (
            SumPlan(GibbsPlan(gibbs, h), SparsePlan(problem.shape, tuples, extra)),
            self.reg * entropy + float(extra @ costs),
            gibbs.mean_cost(h) + float(extra @ costs),
            objective.marginal_error(problem, filled),
        )
