"""What a solver is given and what it hands back. Costs are plain numpy, apart from mmot's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

Edge = tuple[int, int]


class Skip(Exception):
    """This run cannot be made here: a data file is absent, or the solver does not serve it."""


@dataclass(frozen=True)
class Dense:
    """A cost tensor; +inf forbids a cell."""

    tensor: np.ndarray

    def at(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return self.tensor[tuple(indices)]


@dataclass(frozen=True)
class Pairs:
    """A sum over edges: the given tables, or else a metric between the clouds at their ends."""

    points: Sequence[np.ndarray] = ()
    metric: str = "sqeuclidean"
    edges: Sequence[Edge] = ()
    given: dict[Edge, np.ndarray] | None = None

    @cached_property
    def tables(self) -> dict[Edge, np.ndarray]:
        return self.given or {(i, j): self._table(i, j) for i, j in self.edges}

    def _table(self, i: int, j: int) -> np.ndarray:
        if self.metric != "coulomb":
            return cdist(self.points[i], self.points[j], self.metric)
        with np.errstate(divide="ignore"):
            return 1 / cdist(self.points[i], self.points[j])

    def at(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(sum(t[indices[i], indices[j]] for (i, j), t in self.tables.items()))


@dataclass(frozen=True)
class Spread:
    """The mean squared distance of k points from their mean. Clouds have shape (n_i, d)."""

    points: Sequence[np.ndarray]

    def at(self, indices: Sequence[np.ndarray]) -> np.ndarray:
        chosen = [cloud[index] for cloud, index in zip(self.points, indices)]
        total = np.zeros(())
        for axis in range(chosen[0].shape[-1]):  # one coordinate at a time, to hold one tensor
            centre = sum(x[..., axis] for x in chosen) / len(chosen)
            total = total + sum((x[..., axis] - centre) ** 2 for x in chosen)
        return total / len(chosen)


@dataclass(frozen=True)
class Transport:
    """A transport problem in the conventions of `mmot.solve`."""

    cost: Dense | Pairs | Spread
    weights: Sequence[np.ndarray]
    reg: float | None = None
    #: What the timed call must produce: "plan", "value", "draws" or "gradient".
    wanted: str = "plan"
    #: The optimal value, where it is known without solving.
    known: float | None = None
    #: Further options of `mmot.solve`: ``unbalanced``, ``mass``, ``time_limit``.
    options: dict[str, float] = field(default_factory=dict)
    #: Side constraints: prices that form a martingale, a bound per cell, E[values] <= bound.
    martingale: Sequence[np.ndarray] | None = None
    capacity: float | None = None
    moment: tuple[np.ndarray, float] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(a) for a in self.weights)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def tol(self) -> float:
        """The largest L1 error of a marginal that counts as solved."""
        return 1e-9 if self.reg is None else 1e-6

    @property
    def plain(self) -> bool:
        """Whether the marginals are the only constraints, and all are equalities."""
        sides = (self.martingale, self.capacity, self.moment)
        return all(s is None for s in sides) and not self.options.keys() - {"time_limit"}

    def dense(self) -> np.ndarray:
        if isinstance(self.cost, Dense):
            return self.cost.tensor
        return self.cost.at(np.ix_(*map(np.arange, self.shape)))

    def marginal_rows(self, indices: Sequence[np.ndarray]) -> sparse.csc_array:
        """The matrix from masses on these tuples to all marginals, one after another."""
        starts = np.cumsum([0, *self.shape])
        rows = (np.stack(indices, axis=1) + starts[:-1]).ravel().astype(np.int32)
        ends = np.arange(0, len(rows) + 1, len(indices), dtype=np.int32)
        return sparse.csc_array((np.ones(len(rows)), rows, ends), (starts[-1], len(ends) - 1))

    def drift_rows(self, indices: Sequence[np.ndarray]) -> sparse.csr_array:
        """The matrix from masses on these tuples to the drift after each history of prices."""
        x, columns, blocks = self.martingale or (), np.arange(len(indices[0])), []
        for t in range(1, len(x)):
            history = np.ravel_multi_index(tuple(indices[:t]), self.shape[:t])
            step = x[t][indices[t]] - x[t - 1][indices[t - 1]]
            size = (math.prod(self.shape[:t]), len(columns))
            blocks.append(sparse.csr_array((step, (history, columns)), size))
        return sparse.vstack(blocks)


@dataclass(frozen=True)
class Scores:
    """Scores to be made fair between groups numbered from 0."""

    scores: np.ndarray
    codes: np.ndarray
    #: "project", "fit_transform", or "row" to transform the first row with a fitted model.
    task: str = "project"
    container: str = "numpy"
    strings: bool = False

    def labels(self) -> np.ndarray:
        if not self.strings:
            return self.codes
        return np.array([f"group {g}" for g in range(self.codes.max() + 1)])[self.codes]


@dataclass(frozen=True)
class Table:
    """A CSV file to be copied with a column ``fair_score`` added, by a whole process."""

    path: Path
    score: str
    group: str


@dataclass(frozen=True)
class Help:
    """A command's ``--help``, which must not load the named packages."""

    package: str
    unwanted: tuple[str, ...] = ("numba", "sklearn")


Problem = Transport | Scores | Table | Help


@dataclass(frozen=True)
class Answer:
    """A solver's output, in mmot's conventions. It fills in what it has."""

    #: A dense array, ``(indices, mass)`` or an `mmot.Plan`. Entropic potentials can stand in.
    plan: Any = None
    potentials: Sequence[np.ndarray] | None = None
    multipliers: Any = None
    #: Checked against the plan; taken on its own only where no plan is wanted.
    value: float | None = None
    #: Whether the solver says that it proved its answer. Used only under a ``time_limit``.
    proved: bool | None = None
    #: A barycenter's atoms, and one coupling (n_i, atoms) with each measure.
    star: tuple[np.ndarray, Sequence[np.ndarray]] | None = None
    draws: np.ndarray | None = None
    gradient: Sequence[np.ndarray] | None = None
    scores: np.ndarray | None = None
    file: Path | None = None
    modules: frozenset[str] = frozenset()
