"""Maximising the entropic dual at one value of `reg`. The exact solver shares this.

Each iteration proposes a point, by Anderson extrapolation or by a damped Newton step, and runs
one Sinkhorn sweep from it. A proposal that ends with a lower dual value is thrown away.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from mmot.gibbs.base import Gibbs
from mmot.kernels.scaling import rescale
from mmot.problem import Problem
from mmot.solvers.newton import NewtonSystem, direct_work
from mmot.types import EPS, Floats, Vectors

MEMORY = 12
"""Sweeps that Anderson extrapolation combines."""


class Point(NamedTuple):
    h: list[Floats]
    dual: float
    """In units of reg, and up to a constant."""
    mass: float
    moved: float
    """The largest marginal error that the sweep met on its way here."""


class Ascent:
    """Moves h so that the marginals of `gibbs` meet their targets.

    A fixed marginal's target is its weights a. With a KL penalty of weight rho it is
    a * exp(-f / rho), where f = reg * (h - log a). Free axes keep their h.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.axes = problem, problem.constrained
        self.log_weights = [np.log(a) for a in problem.weights]
        self.dead: dict[int, np.ndarray] = {}
        """For some axes, a mask of the points that no allowed tuple passes through."""
        self.newton = False
        self.bold = False
        """Whether to begin with long Newton steps, if one costs only a few sweeps."""
        self.radius, self.max_radius = 2.0, 1e9
        self._sizes = [problem.shape[i] for i in self.axes]
        self._cuts = np.cumsum([0, *self._sizes]).tolist()
        self._system = NewtonSystem(self._sizes)
        self._root_weights = np.sqrt(self._flat(problem.weights))

    def start(self, gibbs: Gibbs, h: Vectors) -> None:
        """Begin afresh on another measure, with one sweep from h."""
        self.gibbs, self.dead = gibbs, {}
        self._softness = [gibbs.reg / rho if rho else math.inf for rho in self.problem.firmness]
        self._order = [axis for axis in gibbs.order if self._softness[axis] < math.inf]
        self._origin = list(h)
        self._past: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self._errors: list[float] = []
        self._marginals: list[Floats] | None = None
        self.point = self._sweep(h)
        self._rounding = 8 * EPS * (1 + sum(float(np.abs(v).max()) for v in self.point.h))
        self.gained = True
        """Whether the last iteration raised the dual by more than rounding error."""

    def _flat(self, vectors: Vectors) -> Floats:
        return np.concatenate([vectors[i] for i in self.axes])

    def _shifted(self, step: Floats) -> list[Floats]:
        h = list(self.point.h)
        for place, axis in enumerate(self.axes):
            h[axis] = h[axis] + step[self._cuts[place] : self._cuts[place + 1]]
        return h

    def log_target(self, h: Vectors, axis: int) -> Floats:
        logs = self.log_weights[axis]
        if self._softness[axis]:
            logs = logs - self._softness[axis] * (h[axis] - logs)
        return np.where(self.dead[axis], -np.inf, logs) if axis in self.dead else logs

    def _sweep(self, start: Vectors) -> Point:
        h, moved, dual, mass = list(start), 0.0, 0.0, self.problem.mass
        if self.problem.unbalanced:
            self._level_targets(h)
        for axis in self._order:
            marginal, softness = self.gibbs.log_marginal(h, axis), self._softness[axis]
            h[axis], error, log_mass, alive = rescale(
                h[axis], marginal, self.log_weights[axis], softness
            )
            moved, mass = max(moved, error), float(np.exp(log_mass))
            if not alive:
                self.dead[axis] = marginal == -np.inf
            if softness:
                dual -= mass / softness
            else:
                dual += float(self.problem.weights[axis] @ (h[axis] - self._origin[axis]))
        return Point(h, dual - (mass if self.problem.unbalanced else 0.0), mass, moved)

    def _level_targets(self, h: list[Floats]) -> None:
        """Trade constants between axes until all targets have one total; sweeps do so slowly."""
        soft = [axis for axis in self.axes if self._softness[axis]]
        totals = np.array([np.logaddexp.reduce(self.log_target(h, axis)) for axis in soft])
        if np.isfinite(totals).all():
            stiffness, fixed = 1 / np.array(self._softness)[soft], self.problem.fixed
            common = math.log(self.problem.mass) if fixed else np.average(totals, weights=stiffness)
            shifts = (totals - common) * stiffness
            for axis, shift in zip([*soft, *fixed], [*shifts, -shifts.sum()]):
                h[axis] = h[axis] + shift

    def log_marginals(self) -> list[Floats]:
        """Those of the constrained axes, at the current point."""
        if self._marginals is None:
            h = self.point.h
            found = {axis: self.gibbs.log_marginal(h, axis) for axis in self._order[::-1]}
            self._marginals = [found[axis] for axis in self.axes]
            errors = [
                rescale(h[i], found[i], self.log_weights[i], self._softness[i])[1] for i in found
            ]
            self._exact_error = float(np.max(errors))
        return self._marginals

    def error(self, tol: float = math.inf) -> float:
        """The largest marginal error. Far above `tol`, an estimate that costs nothing."""
        if self._marginals is None and not self.newton and self.point.moved > 2 * tol:
            return self.point.moved
        self.log_marginals()
        return self._exact_error

    def step(self, tol: float) -> None:
        """One iteration, of the kind that is likely to reach `tol` sooner."""
        before = self.point
        self.newton = self.newton or self._sweeps_crawl(tol)
        self.point = self._newton_step() if self.newton else self._anderson_step()
        self._marginals, self.gained = None, self.point.dual - before.dual > self._noise()

    def _noise(self) -> float:
        return self._rounding * self.point.mass + 8 * EPS * abs(self.point.dual)

    def _no_worse(self, trial: Point) -> bool:
        return math.inf > trial.dual >= self.point.dual - self._noise()

    def _sweeps_crawl(self, tol: float) -> bool:
        errors = self._errors
        errors.append(min([self.point.moved, *errors[-1:]]))
        if len(self.axes) < 2:
            return False
        if len(errors) == (1 if self.bold else 4):
            links = (sum(self._sizes) ** 2 - sum(n * n for n in self._sizes)) / 2
            work = self.gibbs.pair_work(self.axes) + 8 * links + 1e5
            work += min(direct_work(self._sizes), 100 * links) if links < 1e8 else math.inf
            self._price = 1.5 + work / self.gibbs.sweep_work()
            if self.bold and self._price < 6:
                self.radius = 16.0
                return True
        if len(errors) < 4:
            return False
        window = min(len(errors) - 2, max(2, len(errors) // 2))
        rate = math.log(errors[-1 - window] / errors[-1]) / window if errors[-1] > 0 else math.inf
        digits = math.log(max(errors[-1], tol) / tol)
        slow = digits > rate * self._price * (2 + digits / 2) or len(errors) > 10 * self._price
        return slow and len(errors) > self._price / 2

    def _anderson_step(self) -> Point:
        here = self._flat(self.point.h)
        if len(self._past) > 1:
            images, residuals = (np.array(part) for part in zip(*self._past))
            changes = residuals[:-1] - residuals[-1]
            gram = changes @ changes.T
            gram.flat[:: len(gram) + 1] *= 1 + 1e-9
            gram.flat[:: len(gram) + 1] += 1e-300
            step = np.linalg.solve(gram, -(changes @ residuals[-1])) @ (images[:-1] - images[-1])
            if (length := np.abs(step).max()) < math.inf:
                step *= min(1.0, 4 * self.radius / length)
                trial = self._sweep(self._shifted(step))
                if self._no_worse(trial):
                    self._remember(here + step, trial)
                    return trial
            self._past.clear()
        trial = self._sweep(self.point.h)
        self._remember(here, trial)
        return trial

    def _remember(self, start: Floats, end: Point) -> None:
        image = self._flat(end.h)
        self._past.append((image, (image - start) * self._root_weights))

    def _newton_step(self) -> Point:
        """Levenberg-Marquardt, damped so that a step is about `radius` long at most."""
        h, marginal = self.point.h, np.exp(np.concatenate(self.log_marginals()))
        targets = [np.exp(self.log_target(h, axis)) for axis in self.axes]
        gradient = np.concatenate(targets) - marginal
        size = np.maximum(marginal, marginal + gradient) + 1e-300
        error = math.sqrt((gradient @ (gradient / size)) / size.sum())
        if not 0 < error < math.inf:
            return self._sweep(h)
        diagonal = marginal + (np.abs(gradient) + error * size) / (2 * self.radius) + 1e-10 * size
        if self.problem.unbalanced:
            diagonal += np.concatenate([t * self._softness[i] for i, t in zip(self.axes, targets)])
        scale = 1 / np.sqrt(diagonal)
        scales = [scale[a:b] for a, b in zip(self._cuts, self._cuts[1:])]
        lower = self.gibbs.hessian(h, self.axes, scales)
        step = scale * self._system.solve(lower, scale * gradient, min(0.1, max(error**0.5, 1e-3)))
        step = np.clip(step, -3 * self.radius, 3 * self.radius)
        promised = float(gradient @ step) / 2
        for attempt in range(3):
            trial = self._sweep(self._shifted(step))
            if self._no_worse(trial):
                gain = trial.dual - self.point.dual + self._noise()
                if attempt == 0 and gain > 0.8 * promised:
                    self.radius = min(self.radius * 2, self.max_radius)
                elif gain < 0.05 * promised:  # the sweep may only have undone the step
                    self.radius = max(self.radius / 2, 0.1)
                return trial
            self.radius = max(min(self.radius, float(np.abs(step).max())) / 3, 0.1)
            step /= 3
        return self._sweep(h)
