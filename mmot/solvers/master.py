"""The linear program on the working set, kept warm in HiGHS."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import highspy
import numpy as np

from mmot.clock import Clock
from mmot.problem import Problem
from mmot.solvers.pool import Pool
from mmot.types import Floats, Ints, Vectors

SLICE = 0.7
"""Seconds that HiGHS runs at a time, since it holds Ctrl-C back until it returns."""
PRIMAL, DUAL = 4, 1
OPTIONS: dict[str, bool | float | str] = {
    "output_flag": False,
    "dual_simplex_cost_perturbation_multiplier": 0.0,
    "presolve": "off",  # it has called feasible problems infeasible
    "solver": "simplex",
    "simplex_scale_strategy": 0,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-9,
}


class Master:
    """Finds the best potentials within `radius` of `centre`, and a plan to match.

    The box keeps potentials from jumping to far corners. In the primal it lets each marginal
    be missed at a price of `radius` per unit, so the program is always feasible. HiGHS sees
    reduced costs divided by `radius`, so its tolerances follow the costs that matter.
    """

    def __init__(
        self, problem: Problem, pool: Pool, clock: Clock, centre: Vectors, radius: float
    ) -> None:
        self.problem, self.pool, self.clock = problem, pool, clock
        sizes = [problem.shape[i] for i in problem.fixed]
        self._starts = np.cumsum([0, *sizes], dtype=np.int32)
        self._rows = rows = int(self._starts[-1])
        self._scale = 8.0 * max(sizes) / problem.mass
        self._columns = 0
        self._highs = highspy.Highs()
        for name, value in OPTIONS.items():
            self._highs.setOptionValue(name, value)
        if rows < 400:  # devex pricing; steepest edge pays only on larger programs
            self._highs.setOptionValue("simplex_dual_edge_weight_strategy", 1)
        self._strategy = DUAL
        totals = self._scale * np.concatenate([problem.weights[i] for i in problem.fixed])
        none = np.empty(0, np.int32)
        _check(
            self._highs.addRows(
                rows, totals, totals, 0, np.zeros(rows, np.int32), none, np.empty(0)
            )
        )
        each_row = np.tile(np.arange(rows, dtype=np.int32), 2)[:, None]
        self._add(np.ones(2 * rows), each_row, np.repeat([1.0, -1.0], rows))
        self.move(centre, radius)

    def _add(self, costs: Floats, rows: Ints, entries: Floats) -> None:
        count, starts = len(costs), np.arange(0, rows.size, rows.shape[1], dtype=np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        _check(self._highs.addCols(count, costs, *bounds, rows.size, starts, rows.ravel(), entries))

    def _costs(self, rows: slice) -> Floats:
        # A tuple that is dearer than missing all its points is never used, however dear.
        largest = 2.0 * len(self._starts)
        return np.minimum(self.pool.reduced(self.centre, rows) / self.radius, largest)

    def move(self, centre: Vectors, radius: float) -> None:
        """Move the box, and widen it if it would hold no potentials that are feasible."""
        deepest = -float(self.pool.reduced(centre).min(initial=0))
        self.centre, self.radius = centre, max(radius, 2 * deepest / len(self.problem.fixed))
        if self._columns:
            columns = np.arange(self._columns, dtype=np.int32) + np.int32(2 * self._rows)
            _check(
                self._highs.changeColsCost(
                    self._columns, columns, self._costs(slice(self._columns))
                )
            )

    def _catch_up(self) -> None:
        new = slice(self._columns, len(self.pool))
        rows = self.pool.tuples[new][:, self.problem.fixed] + self._starts[:-1]
        if len(rows):
            if self._costs(new).min() < -0.9 * rows.shape[1]:
                self.move(self.centre, self.radius)
            self._add(self._costs(new), rows, np.ones(rows.size))
        self._columns = len(self.pool)

    def cross_ties(self) -> None:
        """Give the interior-point method a turn first: among ties the simplex method wanders."""
        self._catch_up()
        highs, stop = self._highs, threading.Event()
        highs.setOptionValue("solver", "ipm")
        highs.setOptionValue("ipm_iteration_limit", 200)
        highs.setOptionValue("time_limit", max(self.clock.deadline - self.clock.now(), 0.0))
        # It cannot be resumed in slices, so it runs on a thread while this one hears Ctrl-C.
        highs.cbIpmInterrupt.subscribe(lambda event: event.interrupt(stop.is_set()))
        with ThreadPoolExecutor(1) as executor:
            try:
                running = executor.submit(highs.run)
                while wait([running], 0.1).not_done:
                    self.clock.show()
            finally:
                stop.set()
        highs.cbIpmInterrupt.clear()
        highs.setOptionValue("solver", "simplex")

    def solve(self) -> tuple[Ints, Floats, list[Floats], float] | None:
        """The tuples in use, their mass, the potentials and the share of mass that misses.

        Returns None if time ran out or HiGHS failed.
        """
        self._catch_up()
        highs, states, retried = self._highs, highspy.HighsModelStatus, False
        while True:
            highs.setOptionValue("simplex_strategy", self._strategy)
            highs.setOptionValue("time_limit", highs.getRunTime() + SLICE)
            highs.run()
            state = highs.getModelStatus()
            if state == states.kOptimal:
                break
            if self.clock.expired or (state != states.kTimeLimit and retried):
                return None
            if state != states.kTimeLimit:
                highs.clearSolver()
                self._strategy, retried = DUAL, True
            # Perturbed costs are slower as a rule, but they end a stall among ties.
            highs.setOptionValue("dual_simplex_cost_perturbation_multiplier", 1.0)
            self.clock.show()
        self._strategy = PRIMAL
        solution = highs.getSolution()
        x, y = np.array(solution.col_value), self.radius * np.array(solution.row_dual)
        x[x < 1e-12] = 0.0
        f = list(self.centre)
        for axis, first, last in zip(self.problem.fixed, self._starts, self._starts[1:]):
            f[axis] = f[axis] + y[first:last]
        missed, mass = np.split(x / self._scale, [2 * self._rows])
        return (
            self.pool.tuples[mass > 0],
            mass[mass > 0],
            f,
            float(missed.sum()) / self.problem.mass,
        )


def _check(status: highspy.HighsStatus) -> None:
    if status == highspy.HighsStatus.kError:
        raise RuntimeError("HiGHS refused the restricted linear program")
