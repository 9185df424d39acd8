"""The exact solver: column generation from an entropic start, ending in a certificate."""

import math
from dataclasses import replace

import numpy as np

from mmot.blocks import unravel
from mmot.clock import Clock
from mmot.costs.base import typical_spread
from mmot.problem import Options, Problem
from mmot.result import Result
from mmot.solvers import smoothing
from mmot.solvers.certificate import Certificate
from mmot.solvers.corner import corner_plan, rounded
from mmot.solvers.master import Master
from mmot.solvers.network import network_simplex
from mmot.solvers.oracle import Oracle
from mmot.solvers.pool import Pool
from mmot.types import EPS, Floats, Ints, Vectors

import os
T = smoothing.T
WHOLE = 300
"""Cells up to which the working set is simply every tuple."""
FEW_ROWS = int(T("FEW_ROWS", 60))
"""Constraints up to which plain column generation is quicker than an entropic start."""
GROW = 4.0
UNPLACED = 1e-11
"""A share of mass that may miss its marginals and still count as rounding."""


def solve_exact(problem: Problem, options: Options) -> Result:
    """Solve a problem whose constrained points all have weight."""
    solver = _Exact(problem, options, any_plan=False)
    solver.run()
    return solver.best.result()


def require_feasible(problem: Problem, options: Options) -> None:
    """Raise `InfeasibleError` if the fixed marginals admit no plan."""
    firmness = tuple(rho if rho == math.inf else 0.0 for rho in problem.firmness)
    clock = Clock()
    clock.deadline = options.clock.deadline
    relaxed = replace(problem, firmness=firmness, reg=None)
    _Exact(relaxed, Options(1e-9, math.inf, clock), any_plan=True).run()


class _Exact:
    def __init__(self, problem: Problem, options: Options, *, any_plan: bool) -> None:
        self.problem, self.options, self.any_plan = problem, options, any_plan
        self.pool, self.best = Pool(problem.cost), Certificate(problem, options)
        self.oracle = Oracle(problem, options, self.pool, self.best)
        self.rows = sum(problem.shape[i] for i in problem.fixed)
        self.zeros = [np.zeros(n) for n in problem.shape]
        self.cheapest: float | None = None

    def run(self) -> None:
        problem, options, pool = self.problem, self.options, self.pool
        f = self._two_marginals()
        if f is not None and self._done():
            return
        tuples, shares = corner_plan(problem.weights)
        self._offer(tuples, problem.mass * shares)
        if self._done():
            return
        pool.add(tuples)
        kept, cells = len(pool), math.prod(problem.shape)
        pool.add(self.best.tuples)
        if cells <= WHOLE:
            pool.add(unravel(np.arange(cells), problem.shape))
        if f is None and options.potentials is not None:
            f = [v if rho else z for v, z, rho in zip(options.potentials, self.zeros, problem.firmness)]
        f, scale = self._first_guess(f)
        master = Master(problem, pool, options.clock)
        if cells > WHOLE and self.rows > FEW_ROWS and len(pool) and not options.spent and not self._done():
            f, scale, mass = smoothing.smooth(problem, options, self.oracle, f, smoothing.FIRST * scale, kept)
            self._fallback = pool.tuples[mass > 0], mass[mass > 0]
            master.move(f, T("BOX", 3) * scale)
            if T("CRASH", 1):
                master.suggest(np.argsort(-mass)[: self.rows - len(problem.fixed) + 1])
        else:
            self._fallback = self.best.tuples, self.best.mass
            master.move(f, 3 * scale)
        self._finish(master)
        if not self._done():
            self._offer(*rounded(problem, *self._fallback))
            self._price_flat()

    def _two_marginals(self) -> list[Floats] | None:
        problem = self.problem
        if len(problem.shape) != 2 or len(problem.fixed) != 2 or self.any_plan:
            return None
        matrix = problem.cost.matrix()
        if matrix is None or not (found := network_simplex(matrix, *problem.weights, self.options.clock)):
            return None
        tuples, shares, f = found
        self._offer(tuples, problem.mass * shares)
        self.oracle.price(f, 0.0, self.options.clock.proof_deadline())
        self.options.clock.tick(self.best.residual())
        return f

    def _first_guess(self, f: Vectors | None) -> tuple[Vectors, float]:
        """Potentials that are about feasible, and the size of the reduced costs that matter."""
        pool, warm = self.pool, f is not None
        f = list(self.zeros if f is None else f)
        spread = typical_spread(self.problem.cost.sample_values())
        self.oracle.search(f, math.inf, pool.tuples)
        reduced = pool.reduced(f)
        if not warm and T("RAND", 0):
            rng = np.random.default_rng(0)
            for _ in range(int(T("RAND", 0))):
                pool.add(corner_plan(self.problem.weights, rng)[0])
            reduced = pool.reduced(f)
        # Raise each point's potential by an equal share of its best tuple's reduced cost.
        needs = []
        for axis in self.problem.fixed:
            lowest = np.full(len(f[axis]), np.inf)
            np.minimum.at(lowest, pool.tuples[:, axis], reduced)
            needs.append(lowest[lowest < np.inf])
        least = float(reduced.min()) if len(pool) else 0.0
        f[self.problem.fixed[0]] = f[self.problem.fixed[0]] + least
        scale = spread or typical_spread(pool.costs) or abs(least) or 1.0
        if warm:
            scale = min(scale, max(10 * float(np.concatenate(needs).mean() - least), 1e-3 * scale))
        return f, scale

    def _offer(self, tuples: Ints, mass: Floats) -> None:
        """Offer a plan, with an atom added for each point whose weight was too small to register."""
        tuples, mass = tuples[mass > 0].astype(np.int64), mass[mass > 0]
        for axis in self.problem.fixed:
            weights = self.problem.weights[axis]
            bare = np.flatnonzero(np.bincount(tuples[:, axis], minlength=len(weights)) == 0)
            bare = bare[weights[bare] < UNPLACED * self.problem.mass]
            if len(bare) and len(tuples):
                hosts = tuples[:: 1 + len(tuples) * len(weights) // 2_000_000]
                costs = self.problem.cost.fibres(hosts, axis, self.problem.cost.values(hosts))
                extra = hosts[costs[:, bare].argmin(axis=0)]
                extra[:, axis] = bare
                tuples, mass = np.concatenate([tuples, extra]), np.append(mass, weights[bare])
        self.best.offer_plan(tuples, mass)

    def _price_flat(self) -> float:
        """A bound on every cost. It proves the plan if that uses the cheapest tuples alone."""
        if self.cheapest is None:
            clock = self.options.clock
            deadline = min(clock.proof_deadline(), clock.now() + 1) if self.oracle.hard else clock.proof_deadline()
            self.oracle.price(self.zeros, math.inf, deadline)
            self.cheapest = float(self.pool.costs.min(initial=math.inf))
        return self.cheapest

    def _done(self) -> bool:
        best = self.best
        if self.any_plan:
            return best.feasible
        if not best.closed and best.blurred and self.cheapest is None:
            best.excusable = self.options.tol * (best.value - self.problem.mass * self._price_flat())
        return best.closed

    def _finish(self, master: Master) -> None:
        """Alternate the restricted program and pricing, moving the box as needed."""
        problem, options, best, oracle, pool = self.problem, self.options, self.best, self.oracle, self.pool
        refinements, growths, restarted = 0, 0, False
        while not self._done() and not options.spent:
            if best.blurred:
                if restarted:  # these potentials grew from nothing, so no smaller ones will do
                    best.excusable = math.inf
                    return
                restarted, flat = True, list(self.zeros)
                flat[problem.fixed[0]] = flat[problem.fixed[0]] + self._price_flat()
                master.move(flat, best.value / problem.mass - self._price_flat())
                best.lower, best.noise = -math.inf, 0.0
            if (solution := master.solve()) is None:
                return
            mass, f, unplaced = solution
            used, radius = pool.tuples[: len(mass)][mass > 0], master.radius
            if unplaced < 0.05:
                self._fallback = used, mass[mass > 0]
            self._offer(used, mass[mass > 0])
            rounding = 4 * EPS * sum(float(np.abs(v).max()) for v in f)
            found = self._done() or oracle.improve(f, T("NEAR", 0.1) * radius, max(1e-8 * radius, 0), used)
            options.clock.tick(best.residual())
            if smoothing.DEBUG:
                print(f"{options.clock.history[-1][0]:.3f} LP radius {radius:.2e} unplaced {unplaced:.2e} pool {len(pool)} viol {oracle.bound/radius:.2e} value {best.value:.14g} lower {best.lower:.14g}")
            if found:
                if oracle.improved:
                    master.move(f, radius)
            elif unplaced > UNPLACED or not best.feasible:
                growths += 1
                if not best.feasible and growths > 1:
                    oracle.refute([a - b for a, b in zip(f, master.centre)])
                    oracle.refute(f)
                if radius > 1e300 or (unplaced <= UNPLACED and growths > 8):
                    return
                master.move(f, max(radius, rounding) * min(GROW ** (1 + growths // 3), 1e8))
                options.clock.proof_abandoned = False
            elif options.clock.proof_abandoned or refinements == 4:
                return
            else:
                refinements += 1
                master.move(f, max(1e-3 * radius, 100 * rounding))
