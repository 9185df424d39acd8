"""The exact solver under side constraints.

An interior-point pass guesses the duals and a few tuples per row. cvxpy then solves the LP on those
tuples, with every row allowed to miss at a penalty, so that it always has an answer. All tuples are
priced, and more are added until a certificate closes the gap or proves that no plan exists.
"""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mmot.clock import Clock
from mmot.constraints import Martingale
from mmot.errors import InfeasibleError
from mmot.plans.sparse import SparsePlan
from mmot.problem import Options, Problem
from mmot.program import Certificate, Program
from mmot.result import Result
from mmot.solvers.interior import central_guess
from mmot.types import EPS, Floats, Ints

PER_ROW = 6
"""Tuples in the first LP for each of its rows."""
MASS = 1000.0
"""The plan's total as HiGHS sees it, since its tolerances are absolute."""
PENALTY = 100.0
"""The price of missing a row, in the units of cost that HiGHS sees."""
MOST_ROUNDS = 60
MOST_REFINEMENTS = 6
HIGHS = {
    "presolve": "off",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}


class Equations:
    """The usable tuples of a program, then a slack column for each inequality."""

    def __init__(self, program: Program) -> None:
        self.cells = np.flatnonzero(program.usable)
        loose, from_top = np.flatnonzero(program.lower < program.upper), program.upper < np.inf
        slacks = sparse.diags_array(np.where(from_top, 1.0, -1.0), format="csc")[:, loose]
        self.matrix = sparse.hstack([program.matrix[:, self.cells], slacks], format="csc")
        self.totals = np.where(from_top, program.upper, program.lower)
        widths = (program.upper - program.lower)[loose]
        # A tuple with a huge coefficient can hold little mass, which is counted in smaller steps.
        starts, counts = self.matrix.indptr[:-1], np.diff(self.matrix.indptr)
        self.scales = np.maximum(1, np.maximum.reduceat(abs(self.matrix.data), starts) / 100)
        self.matrix.data /= np.repeat(self.scales, counts)
        self.upper = np.concatenate([program.capacity[self.cells], widths]) * self.scales
        self.slacks = len(self.cells) + np.arange(len(loose))

    def costs(self, cost: Floats) -> Floats:
        return np.concatenate([cost[self.cells], np.zeros(len(self.slacks))]) / self.scales

    def _penalised(self, columns: Any, costs: Floats) -> tuple[sparse.csc_array, Floats, Floats]:
        """The matrix, costs and upper bounds of `columns` and of two more for each row."""
        identity, extra = sparse.eye_array(len(self.totals), format="csc"), 2 * len(self.totals)
        return (
            sparse.hstack([self.matrix[:, columns], identity, -identity], format="csc"),
            np.append(costs, np.full(extra, PENALTY)),
            np.append(self.upper[columns], np.full(extra, np.inf)),
        )

    def guess(self, costs: Floats, clock: Clock) -> tuple[Ints, Floats]:
        """Columns that probably hold an optimal plan, and nearly optimal duals."""
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            lp = self._penalised(slice(None), costs.clip(-PENALTY, 10 * PENALTY))
            x, duals = central_guess(*lp, self.totals, clock)
        # Where many plans are optimal the mass is spread thin, so draw columns by their share
        # of each row. Columns that are nearly full are all needed.
        x, sizes = x[: len(costs)], abs(self.matrix)
        luck = np.random.default_rng(0).uniform(1e-3, 1, len(x))
        shares, full = x * (1 / (sizes @ x + 1e-14) @ sizes), 3 * x > luck * self.upper
        drawn = np.argsort(np.where(full, 0, -shares / luck))[: PER_ROW * len(duals)]
        return np.unique(np.concatenate([drawn, np.flatnonzero(full), self.slacks])), duals

    def solve(self, columns: Ints, costs: Floats, clock: Clock) -> tuple[Floats, Floats] | None:
        """The masses and duals of the penalised LP on `columns`, or None if HiGHS gave up."""
        import cvxpy as cp

        matrix, costs, upper = self._penalised(columns, costs.clip(-1e9, 1e9))
        x = cp.Variable(len(upper), bounds=[np.zeros(len(upper)), MASS * upper])
        rows = matrix @ x == MASS * self.totals
        model = cp.Problem(cp.Minimize(costs @ x), [rows])
        # `model.solve` would warn or raise where HiGHS stops early.
        options = HIGHS | {"time_limit": max(clock.deadline - time.monotonic(), 1e-3)}
        data, chain, inverse = model.get_problem_data(cp.HIGHS)
        found = chain.invert(chain.solve_via_data(model, data, solver_opts=options), inverse)
        if found.status != cp.OPTIMAL:
            return None
        model.unpack(found)
        return (np.asarray(x.value) / MASS).clip(0, upper)[: len(columns)], -rows.dual_value


class Attempt(NamedTuple):
    """A plan of mass 1 over all tuples, with the best certificate for the cost less `level`."""

    x: Floats
    error: float
    level: float
    proof: Certificate
    optimal: bool = False


def _in_use(program: Program, x: Floats) -> tuple[float, float]:
    """The middle of the costs that a plan pays, and the size of the differences that matter."""
    held = np.flatnonzero(x)
    costs = program.cost[held]
    level = float(np.quantile(costs, 0.5, weights=x[held], method="inverted_cdf"))
    others = abs(program.cost[program.usable] - level)
    visible = others[others > 1e3 * EPS * abs(level)]
    return level, max(float(x[held] @ abs(costs - level)), visible.min() if len(visible) else 0)


def _infeasible(program: Program) -> InfeasibleError:
    if [type(c) for c in program.constraints] == [Martingale] and program.cost.max() < np.inf:
        cause = "the marginals are not in convex order, as a martingale needs"
        if len(program.problem.fixed) < len(program.problem.shape):
            cause += ", or the free axes lack the points that it would pass through"
    else:
        avoids = ", avoids the forbidden tuples" if program.cost.max() == np.inf else ""
        listed = " and ".join(map(repr, program.constraints))
        cause = f"no plan has these marginals{avoids} and meets {listed}"
    return InfeasibleError(f"the problem is infeasible: {cause}")


def _refute(program: Program, direction: Floats, tol: float) -> None:
    """Raise if `direction` proves that every plan misses the rows by more than `tol` allows."""
    if size := abs(direction).max():
        free_of_charge = np.where(program.cost < np.inf, 0, np.inf)
        if program.certify(free_of_charge, direction / size).bound > max(tol / 2, 1e-12):
            raise _infeasible(program)


def _attempt(
    program: Program, lp: Equations, level: float, unit: float, options: Options
) -> Attempt:
    """Solve with costs measured from `level` in steps of `unit`; stop if that proves too coarse."""
    cost, tol, clock = program.cost - level, options.tol, options.clock
    costs = lp.costs(cost)
    columns, duals = lp.guess(costs / unit, clock)
    _refute(program, duals, tol)
    duals, step, refinements = unit * duals, unit, 0
    proof = max((program.certify(cost, y) for y in (duals, 0 * duals)), key=lambda c: c.bound)
    best = Attempt(np.zeros(len(cost)), 1.0, level, proof)
    for round_ in range(MOST_ROUNDS):
        # Costs are taken net of the duals so far, so rows that the LP leaves idle keep theirs.
        reduced = costs - duals @ lp.matrix
        boundless = columns[lp.upper[columns] == np.inf]
        step = max(step, -reduced[boundless].min(initial=0))  # or missing a row would pay
        reduced /= step
        if (solved := lp.solve(columns, reduced[columns], clock)) is None:
            break
        mass, change = solved
        duals, x, real = duals + step * change, np.zeros(len(cost)), columns < len(lp.cells)
        x[lp.cells[columns[real]]] = (mass / lp.scales[columns])[real]
        proof = max(proof, program.certify(cost, duals), key=lambda c: c.bound)
        error, value = program.violation(x), cost[x > 0] @ x[x > 0]
        if error > tol:
            _refute(program, change, tol)
            best = (
                Attempt(x, error, level, proof)
                if error < best.error
                else best._replace(proof=proof)
            )
            clock.tick(error)
        else:
            middle, scale = _in_use(program, x)
            rounding = 4 * EPS * abs(proof.duals) @ (abs(program.matrix) @ x)
            gap, floor = value - proof.bound + rounding, 16 * EPS * abs(middle)
            best = Attempt(x, error, level, proof, gap <= tol * scale + floor or scale == 0)
            clock.tick(max(gap, 0) / scale if scale else 0)
            if best.optimal or scale < 1e-3 * unit:
                break
        if options.spent or refinements > MOST_REFINEMENTS:
            break
        reduced -= change @ lp.matrix
        reduced[columns] = 0
        if (reduced < -1e-9).any():
            # Nearly profitable columns come too, twice as many each round.
            reduced[columns] = np.inf
            columns = np.union1d(columns, np.argsort(reduced)[: len(duals) << min(round_, 20)])
        elif error > tol:
            step *= 1e3  # raises the penalty
        else:
            step, refinements = step / 100, refinements + 1  # shows HiGHS finer differences
    return best


def solve_constrained(problem: Problem, constraints: Any, options: Options) -> Result:
    """Solve an exact problem under side constraints."""
    program = Program(problem, constraints)
    for constraint in program.constraints:
        if isinstance(constraint, Martingale):
            constraint.check_order(problem, options.tol)
    if not program.usable.any():
        raise _infeasible(program)
    lp, costs = Equations(program), program.cost[program.usable]
    level = float(np.quantile(costs, 0.5, method="lower"))
    distances = abs(costs - level)
    distances = distances[distances > 16 * EPS * distances.max()]  # the rest may be rounding
    unit = float(np.quantile(distances, 0.5, method="lower")) if len(distances) else 1.0
    best = _attempt(program, lp, level, unit, options)
    while best.error <= options.tol and not best.optimal and not options.spent:
        level, scale = _in_use(program, best.x)
        if scale >= 1e-3 * unit:
            break
        finer, unit = _attempt(program, lp, level, scale, options), scale
        best = finer if finer.error <= options.tol else best
    return _result(program, best, options)


def _result(program: Program, best: Attempt, options: Options) -> Result:
    problem, held = program.problem, np.flatnonzero(best.x)
    indices = np.stack(np.unravel_index(held, problem.shape), axis=1)
    feasible, mass = best.error <= options.tol, best.x[held]
    value = problem.mass * (best.level + float((program.cost[held] - best.level) @ mass))
    value = value if feasible else np.inf
    potentials, multipliers = program.explain(best.proof, best.level)
    # Reaching a time limit promises a feasible plan, and side constraints give none for free.
    stopped = options.clock.stopped_status() if feasible else "not_converged"
    return Result(
        value=value,
        value_linear=value,
        plan=SparsePlan(problem.shape, indices, problem.mass * mass),
        _potentials=potentials,
        lower_bound=problem.mass * (best.level + best.proof.bound),
        marginal_error=best.error,
        status="optimal" if best.optimal else stopped,
        method="exact",
        history=options.clock.history,
        multipliers=multipliers,
    )
