"""The one scorer: it recomputes every figure from what a solver returned."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import kl_div

import mmot
from benchmarks.problems import Answer, Help, Pairs, Problem, Scores, Spread, Table, Transport
from benchmarks.solvers.ours import cost_of, options_of

#: Up to this many cells the scorer uses numpy alone; past it, `mmot.verify` prices and sums.
DENSE_CELLS = 30_000_000


@dataclass
class Score:
    """An answer's figures, and why it is refused if it is."""

    value: float | None = None
    #: The largest L1 error of a marginal or side constraint; for scores, the KS disparity.
    error: float | None = None
    #: The duality gap, over the mean absolute cost under the plan.
    gap: float | None = None
    #: The relative error in `value` that this solver's tolerance allows.
    accuracy: float | None = None
    fault: str | None = None
    note: str | None = None

    def require(self, holds: Any, fault: str) -> None:
        if not holds and self.fault is None:
            self.fault = fault


def score(problem: Problem, answer: Answer, *, slack: float = 1, optimal: bool = True) -> Score:
    """Score an answer. A solver that does not claim to be `optimal` need only be feasible."""
    if isinstance(problem, Help):
        loaded = sorted(answer.modules.intersection(problem.unwanted))
        return Score(fault=f"loads {', '.join(loaded)}" if loaded else None)
    if isinstance(problem, Table):
        return _table(problem, answer, optimal)
    if isinstance(problem, Scores):
        return _scores(problem, np.asarray(answer.scores), optimal)
    tol = problem.tol * slack * 1.001
    if problem.wanted == "value":
        found = Score(answer.value, error=0.0)
    elif answer.star is not None:
        found = _star(problem, *answer.star)
    else:
        found = _exact(problem, answer) if problem.reg is None else _entropic(problem, answer)
    found.accuracy = accuracy = (10 if problem.reg is None else 100) * tol
    found.require(found.error is not None and found.error <= tol, "the plan is not feasible")
    found.require(found.value is not None and math.isfinite(found.value), "no finite value")
    for other, name in (
        (answer.value, "its own"),
        (problem.known if optimal else None, "the known"),
    ):
        close = other is None or math.isclose(found.value or 0, other, rel_tol=accuracy)
        found.require(close, f"the plan's value is not {name} value, {other}")
    found.require(found.gap is None or found.gap <= accuracy, "the gap is open")
    if "time_limit" in problem.options:
        found.note = "proved" if answer.proved else "not proved"
    if problem.wanted == "draws":
        found.require(_follow(problem, np.asarray(answer.draws)), "the draws miss the marginals")
    return found


def _marginal_error(problem: Transport, marginals: list[np.ndarray]) -> float:
    misses = [m - a for m, a in zip(marginals, problem.weights)]
    if "mass" in problem.options:
        moved = abs(marginals[0].sum() - problem.options["mass"])
        return float(np.max([moved, *(miss.clip(0).sum() for miss in misses)]))
    return float(np.max([abs(miss).sum() for miss in misses]))


def _verify(problem: Transport, answer: Answer) -> Any:
    options = options_of(problem)
    if "constraints" in options:
        options["multipliers"] = answer.multipliers
    return mmot.verify(cost_of(problem), problem.weights, answer.plan, answer.potentials, **options)


def _exact(problem: Transport, answer: Answer) -> Score:
    plan = answer.plan
    atoms, mass = (np.argwhere(plan), plan[plan != 0]) if isinstance(plan, np.ndarray) else plan
    indices = list(atoms.T)
    marginals = [np.bincount(i, mass, n) for i, n in zip(indices, problem.shape)]
    errors = [_marginal_error(problem, marginals), abs(mass.clip(max=0).sum())]
    if problem.martingale is not None:
        errors.append(abs(problem.drift_rows(indices) @ mass).sum())
    if problem.capacity is not None:
        errors.append((mass - problem.capacity).clip(0).sum())
    if problem.moment is not None:
        errors.append(mass @ problem.moment[0][tuple(indices)] - problem.moment[1])
    costs = problem.cost.at(indices)
    value = float(mass @ costs)
    found = Score(value, float(np.max(errors)))
    if answer.potentials is None or (problem.known is not None and problem.cells > DENSE_CELLS):
        return found  # a known value settles it without pricing
    if problem.plain and problem.cells <= DENSE_CELLS:
        least = (problem.dense() - reduce(np.add.outer, answer.potentials)).min()
        bound = least + sum(f @ a for f, a in zip(answer.potentials, problem.weights))
    else:
        bound = _verify(problem, answer).lower_bound
    found.gap = float(value - bound) / (float(mass @ abs(costs)) or 1)
    return found


def _entropic(problem: Transport, answer: Answer) -> Score:
    if problem.cells > DENSE_CELLS:
        checked = _verify(problem, answer)
        return Score(checked.value, checked.marginal_error)
    tensor, product, plan = problem.dense(), reduce(np.multiply.outer, problem.weights), answer.plan
    if isinstance(plan, tuple):
        plan = np.zeros(problem.shape)
        plan[tuple(answer.plan[0].T)] = answer.plan[1]
    elif plan is None:
        total = reduce(np.add.outer, answer.potentials or ())
        plan = product * np.exp((total - tensor) / problem.reg)
    elif not isinstance(plan, np.ndarray):
        plan = plan.to_dense()
    axes = list(range(plan.ndim))
    marginals = [np.einsum(plan, axes, [i]) for i in axes]
    value = float(np.vdot(plan, tensor) + problem.reg * kl_div(plan, product).sum())
    if "unbalanced" in problem.options:
        penalty = sum(kl_div(m, a).sum() for m, a in zip(marginals, problem.weights))
        return Score(value + problem.options["unbalanced"] * float(penalty), 0.0)
    found = Score(value, _marginal_error(problem, marginals))
    if problem.wanted == "gradient" and isinstance(problem.cost, Pairs):
        x = problem.cost.points
        slopes = np.zeros_like(x)
        for i, j in problem.cost.edges:
            pull = 2 * np.einsum(plan, axes, [i, j])[..., None] * (x[i][:, None] - x[j])
            slopes[i] += pull.sum(1)
            slopes[j] -= pull.sum(0)
        miss = abs(slopes - np.asarray(answer.gradient)).max()
        found.require(miss <= 1e-3 * abs(slopes).max(), "the gradient is not the plan's")
    return found


def _star(problem: Transport, atoms: np.ndarray, plans: Any) -> Score:
    points = problem.cost.points if isinstance(problem.cost, Spread) else ()
    value = np.mean([np.vdot(p, cdist(x, atoms, "sqeuclidean")) for x, p in zip(points, plans)])
    centre = max(abs(p.sum(0) - plans[0].sum(0)).sum() for p in plans)
    return Score(float(value), max(_marginal_error(problem, [p.sum(1) for p in plans]), centre))


def _noise(rows: int, samples: int) -> float:
    """A bound on the error of all these empirical CDFs that fails once in a million."""
    return math.sqrt(math.log(2e6 * samples) / (2 * rows))


def _follow(problem: Transport, draws: np.ndarray) -> bool:
    return all(
        abs(np.cumsum(np.bincount(column, minlength=len(a)) / len(draws) - a)).max()
        <= _noise(len(draws), draws.shape[1])
        for column, a in zip(draws.T, problem.weights)
    )


def _scores(problem: Scores, fair: np.ndarray, optimal: bool) -> Score:
    """Check parity and the mean squared change, both on a grid of 4,096 quantiles."""
    scores, codes, sizes = problem.scores, problem.codes, np.bincount(problem.codes)
    if fair.shape != (1 if problem.task == "row" else len(scores),) or not np.isfinite(fair).all():
        return Score(fault="not one finite score per row")
    levels, shares = (np.arange(4096) + 0.5) / 4096, sizes / sizes.sum()
    order, ends = np.argsort(codes.astype(np.int16), kind="stable"), np.cumsum(sizes)[:-1]
    groups = [np.sort(group) for group in np.split(scores[order], ends)]
    quantiles = np.array([group[(levels * len(group)).astype(int)] for group in groups])
    centre = shares @ quantiles
    if problem.task == "row":
        expected = np.interp(scores[0], quantiles[codes[0]], centre)
        off = None if abs(fair[0] - expected) <= 0.1 * scores.std() else "not the row's quantile"
        return Score(float(fair[0]), fault=off if optimal else None, note=off)
    cuts = np.quantile(fair[:: len(fair) // 100_000 + 1], levels, method="lower")
    cdfs = [np.sort(g).searchsorted(cuts, "right") / len(g) for g in np.split(fair[order], ends)]
    change, least = (fair - scores) ** 2, shares @ ((quantiles - centre) ** 2).mean(1)
    value, disparity = float(change.mean()), float(np.ptp(cdfs, axis=0).max())
    found = Score(value, disparity)
    if optimal:
        spread = problem.task == "project"
        allowed = 2 / sizes.min() if spread else 2 * _noise(sizes.min(), len(sizes))
        found.require(disparity <= allowed + 1e-12, "the groups still differ")
        margin = 0.02 * least + 6 * change.std() / math.sqrt(len(change))
        found.require(abs(value - least) <= margin, "the change is not the least possible")
    return found


def _table(problem: Table, answer: Answer, optimal: bool) -> Score:
    import duckdb

    with duckdb.connect() as database:
        before = database.read_csv(str(problem.path)).select(problem.score).fetchnumpy()
        written = database.read_csv(str(answer.file))
        if not optimal and "fair_score" not in written.columns:
            rows = written.shape[0]
            return Score(fault=None if rows == len(before[problem.score]) else "rows were lost")
        after = written.select(f'"{problem.score}", hash("{problem.group}") AS code, fair_score')
        scores, hashes, fair = after.fetchnumpy().values()
    if not np.array_equal(scores, before[problem.score]):
        return Score(fault="rows were lost or changed")
    codes = np.unique(hashes).searchsorted(hashes)
    return _scores(Scores(np.asarray(scores, float), codes, "fit_transform"), fair, optimal)
