"""How unequal scores are between groups, beside what chance alone would show."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairness._groups import Label, caption
from fairness._inputs import Rows, read_rows
from fairness._metrics import group_means
from fairness._randomness import generator
from fairness._rules import barycenter_of
from fairness._table import Table, tabulate, thin
from mmot import bands


@dataclass(frozen=True)
class GroupAudit:
    """One group's line of an `Audit`. Its gaps are the largest to any other group.

    `cost` is the mean squared change that parity asks of the group's own rows.
    """

    group: Label
    size: float
    share: float
    mean: float
    ks: float
    ks_if_fair: float
    wasserstein: float
    wasserstein_if_fair: float
    cost: float


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of `audit`. ``str()`` gives a table.

    Attributes
    ----------
    size : number
        The number of rows, or their total weight.
    mean : float
    ks, wasserstein : float
        `ks_disparity` and `wasserstein_disparity`.
    ks_if_fair, wasserstein_if_fair : float
        The mean of the same gaps for a perfectly fair rule, on samples of these sizes.
    cost : float
        `cost_of_fairness`.
    groups : tuple of GroupAudit
    """

    size: float
    mean: float
    ks: float
    ks_if_fair: float
    wasserstein: float
    wasserstein_if_fair: float
    cost: float
    groups: tuple[GroupAudit, ...]

    def to_dict(self) -> dict[str, Any]:
        """The same fields as built-in values, ready for `json.dumps`."""
        return {**vars(self), "groups": [dataclasses.asdict(group) for group in self.groups]}

    def __repr__(self) -> str:
        def cells(name: str, line: Audit | GroupAudit) -> list[str]:
            size = f"{line.size:,}" if isinstance(line.size, int) else f"{line.size:,.6g}"
            gaps = f"{line.ks:.3f}", f"{line.ks_if_fair:.3f}"
            rest = (f"{x:.4g}" for x in (line.wasserstein, line.wasserstein_if_fair, line.cost))
            return [name, size, f"{line.mean:.5g}", *gaps, *rest]

        rows = [
            ["group", "size", "mean", "KS", "if fair", "Wasserstein", "if fair", "cost"],
            *(cells(caption(line.group), line) for line in self.groups),
            cells("overall", self),
        ]
        first, *widths = (max(map(len, column)) for column in zip(*rows))
        head, *body, overall = (
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        )
        notes = [
            "KS, Wasserstein: the largest gap to another group.",
            "if fair: the gap that a perfectly fair rule shows on average at these sizes.",
            "cost: the mean squared change in score that parity takes.",
        ]
        return "\n".join([head, "-" * len(head), *body, "-" * len(head), overall, "", *notes])


def audit(
    scores: Any, *, sensitive_features: Any, sample_weight: Any = None, random_state: Any = 0
) -> Audit:
    """Sizes, KS and Wasserstein gaps and the cost of parity, per group and overall.

    Small groups show a gap by chance alone. It is estimated by drawing every group, at its own
    size, from the groups' barycenter; `random_state` seeds that simulation. Whole-number weights
    count as repeated rows there. Other weights give a group the effective size
    ``sum(w)^2 / sum(w^2)``. The other arguments are those of `project`, with scores of shape (n,).

    Examples
    --------
    >>> report = audit([1, 2, 11, 12], sensitive_features=["a", "a", "b", "b"])
    >>> report.ks, report.wasserstein, report.cost, report.groups[0].size
    (1.0, 10.0, 25.0, 2)
    """
    rows = read_rows(scores, sensitive_features, sample_weight)
    table = tabulate(rows).require_line("audit")
    barycenter = barycenter_of(table)
    gaps = _gaps(table.scores, table.weights)
    chance = _chance_gaps(barycenter, _sample_sizes(rows, table), generator(random_state))
    means, costs = group_means(table), _group_costs(table, barycenter)
    columns = (
        table.totals,
        table.shares,
        means,
        gaps[0],
        chance[:, 0].mean(axis=0),
        gaps[1],
        chance[:, 1].mean(axis=0),
        costs,
    )
    lines = zip(table.labels, *(column.tolist() for column in columns))
    ks_if_fair, wasserstein_if_fair = chance.max(axis=2).mean(axis=0).tolist()
    return Audit(
        size=table.totals.sum().item(),
        mean=float(table.shares @ means),
        ks=float(gaps[0].max()),
        ks_if_fair=ks_if_fair,
        wasserstein=float(gaps[1].max()),
        wasserstein_if_fair=wasserstein_if_fair,
        cost=float(barycenter.value),
        groups=tuple(GroupAudit(*line) for line in lines),
    )


def _gaps(scores: list[np.ndarray], weights: list[np.ndarray]) -> np.ndarray:
    return np.array([bands.ks_gaps(scores, weights), bands.wasserstein_gaps(scores, weights)])


def _group_costs(table: Table, barycenter: Any) -> np.ndarray:
    """E(x - b)^2 = E(x - m)^2 + Var(b) - Var(m), where m = E[b | x]."""
    centre = barycenter.weights @ barycenter.points
    variance = barycenter.weights @ (barycenter.points - centre) ** 2
    costs = []
    for group, (scores, weights) in enumerate(zip(table.scores, table.weights)):
        odds, means = weights / weights.sum(), barycenter.mean_given(group)
        within = variance - odds @ (means - centre) ** 2
        costs.append(odds @ (scores - means) ** 2 + within * (within > 1e-14 * variance))
    return np.array(costs)


def _sample_sizes(rows: Rows, table: Table) -> np.ndarray:
    weights = rows.weights
    if weights is None or ((weights == np.rint(weights)).all() and weights.sum() < 2**53):
        return table.totals
    scaled = weights / weights.max()
    sums, squares = np.bincount(rows.codes, scaled), np.bincount(rows.codes, scaled**2)
    return np.rint(sums[sums > 0] ** 2 / squares[sums > 0]).astype(np.int64)


def _chance_gaps(barycenter: Any, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gaps of shape (repeats, 2, groups). With many groups, few repeats give a steady mean."""
    k = sizes.size
    points, odds = thin(barycenter.points, barycenter.weights, np.clip(200_000 // k, 256, 4096))
    atoms = np.minimum(sizes, points.size).sum()
    gaps = []
    for _ in range(np.clip(min(10**6 // (k * points.size), 10**8 // (k * atoms)), 2, 200)):
        samples = rng.multinomial(sizes, odds / odds.sum())
        gaps.append(_gaps([points[n > 0] for n in samples], [n[n > 0] for n in samples]))
    return np.array(gaps)
