"""The start of an exact solve: entropic potentials on a working set, at falling `reg`.

Pricing at the potentials of a linear program finds poor tuples, since those potentials jump
from corner to corner. Entropic potentials lie in the middle of the good ones, so a few rounds
gather nearly all the tuples that the optimum needs, and their masses point to its basis.
"""

import math
from typing import NamedTuple

import numpy as np

from mmot.costs.base import typical_spread
from mmot.gibbs.sparse import SparseGibbs
from mmot.problem import Options, Problem
from mmot.solvers.ascent import Ascent
from mmot.solvers.oracle import Oracle
from mmot.solvers.pool import Pool
from mmot.types import EPS, Floats, Vectors

import os
T = lambda n, d: float(os.environ.get(n, d))
FALL = T("FALL", 2.0)
REACH = T("REACH", 6.0)
"""Tuples join the working set below this reduced cost, in units of `reg`."""
DROP = T("DROP", 12.0)
"""And leave it above this one."""
TOL = T("TOL", 0.02)
STEPS = int(T("STEPS", 3))
ROUNDS = int(T("ROUNDS", 8))
"""The most rounds of pricing at one `reg`."""
MISS = T("MISS", 0.5)
SETTLED = T("SETTLED", 0.1)
FIRST = T("FIRST", 0.1)
DEBUG = T("DEBUG", 0)


class Smoothed(NamedTuple):
    potentials: list[Floats]
    reg: float
    mass: Floats
    """For each tuple of the pool."""


def _capacities(problem: Problem, pool: Pool) -> Floats:
    """The log of the most mass that each tuple can hold.

    With this reference measure, potentials that meet the marginals are feasible on the pool.
    """
    least = np.full(len(pool), np.inf)
    for axis in problem.fixed:
        np.minimum(least, problem.weights[axis][pool.tuples[:, axis]], out=least)
    return np.log(least)


def smooth(problem: Problem, options: Options, oracle: Oracle, f: Vectors, reg: float, kept: int) -> Smoothed:
    """Lower `reg` until the plan's entropy stops falling. The first `kept` tuples stay."""
    pool, ascent = oracle.pool, Ascent(problem)
    ascent.newton, zeros = True, [np.zeros(n) for n in problem.shape]
    floor, rounds = 1e-9 * reg, 0
    earlier, entropy = None, math.inf
    f = list(f)
    while True:
        capacities = _capacities(problem, pool)
        gibbs = SparseGibbs(problem.shape, pool.tuples, capacities - pool.reduced(f) / reg, reg)
        ascent.radius = min(ascent.radius, 4.0)
        ascent.start(gibbs, zeros)
        steps = 0
        for _ in range(STEPS):
            if ascent.error() < TOL or options.clock.expired:
                break
            ascent.step(TOL)
            steps += 1
        f = [v + reg * h for v, h in zip(f, ascent.point.h)]
        for axis, dead in ascent.dead.items():
            f[axis] = f[axis] + REACH * reg * dead
        error, slack = ascent.error(), capacities - gibbs.logs(ascent.point.h)
        mass = np.exp(capacities - slack)
        new = oracle.search(f, REACH * reg, pool.tuples[slack < 4])
        options.clock.tick(oracle.best.residual())
        rounds += 1
        missed = float(np.exp(np.minimum(-new / reg, 0)).sum()) / sum(ascent._sizes) * len(ascent._sizes)
        now = float(mass @ slack) / problem.mass
        if DEBUG:
            print(f"{options.clock.history[-1][0]:.3f} reg {reg:.2e} pool {len(pool)} new {len(new)} steps {steps} err {error:.3f} viol {-new.min(initial=0)/reg:.2f} missed {missed:.3f} H {now:.3f} rad {ascent.radius:.1f} lower {oracle.best.lower:.10g}")
        ready = (missed < MISS and error < 3 * TOL) or rounds >= ROUNDS
        tiny = reg < floor or reg < 1e3 * EPS * sum(float(np.abs(v).max()) for v in f)
        mass = np.append(mass, np.zeros(len(new)))
        if options.spent or oracle.best.closed or (ready and (abs(entropy - now) < SETTLED and now < 2.5 or abs(entropy - now) < 0.01 * SETTLED or tiny)):
            return Smoothed(f, reg, mass)
        wanted = np.append(slack, new / reg) < (DROP / FALL if ready else DROP)
        wanted[:kept] = True
        pool.keep(wanted)
        if ready:
            trend = zeros if earlier is None else [(a - b) / FALL for a, b in zip(f, earlier)]
            earlier, entropy, rounds, reg = f, now, 0, reg / FALL
            f = [a + T("EXTRA", 1) * b for a, b in zip(f, trend)]
