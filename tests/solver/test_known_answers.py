"""Families whose optimum has a closed form, and two published instances."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import mmot
from tests.solver import reference


def all_pairs(table, k):
    return mmot.PairwiseCost(dict.fromkeys(itertools.combinations(range(k), 2), table))


def distances(n):
    return np.abs(np.subtract.outer(np.arange(n), np.arange(n))).astype(float)


def check(cost, value, weights=None):
    """Solve by structure and, where it fits, as a tensor."""
    assert mmot.solve(cost, weights).value == pytest.approx(value, rel=1e-9, abs=1e-12)
    if np.prod(cost.shape, dtype=float) < 3e5:
        tensor = cost.to_dense()
        result = mmot.solve(tensor, weights)
        reference.assert_proved(result, tensor, weights or [np.full(n, 1 / n) for n in cost.shape])
        assert result.value == pytest.approx(value, rel=1e-9, abs=1e-12)


def test_springs_on_three_sites_beat_every_permutation():
    check(all_pairs((distances(3) - 0.75) ** 2, 3), 11 / 16)


def test_parity_has_a_fractional_vertex():
    result = mmot.solve(np.indices((2, 2, 2)).sum(0) % 2)
    assert result.plan.indices.tolist() == [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert result.plan.mass == pytest.approx([0.25] * 4)


@pytest.mark.parametrize(("k", "n"), [(2, 10), (3, 12), (3, 45), (4, 16), (6, 12)])
def test_coulomb_particles_keep_equal_distances(k, n):
    cost = mmot.PairwiseCost.from_points([np.arange(n)] * k, "coulomb")
    check(cost, sum((k - d) / (d * n / k) for d in range(1, k)))


@pytest.mark.parametrize("k", [3, 4])
def test_soft_coulomb_particles_shift_their_quantile(k):
    counts = np.array([1, 2, 3, 4, 5, 3, 3, 4, 5, 3, 2, 1])
    sites, table = np.repeat(np.arange(12), counts), 1 / np.hypot(0.1, distances(12))
    particles = [np.roll(sites, i * 36 // k) for i in range(k)]
    value = sum(table[a, b].mean() for a, b in itertools.combinations(particles, 2))
    check(all_pairs(table, k), value, [counts / 36] * k)


@pytest.mark.parametrize(("k", "n"), [(3, 7), (3, 8), (3, 31), (4, 10), (5, 6), (9, 4)])
def test_repulsive_springs_make_the_sum_constant(k, n):
    check(all_pairs(-(distances(n) ** 2), k), k * (n - 1) % 2 / 4 - k**2 * (n**2 - 1) / 12)


@pytest.mark.parametrize(("k", "n", "d"), [(3, 10, 2), (8, 20, 2), (5, 15, 3), (3, 30, 16)])
def test_images_of_one_cloud_under_positive_maps_match_point_by_point(k, n, d):
    rng = np.random.default_rng(k)
    w, a, z = (
        rng.dirichlet(np.full(k, 5.0)),
        rng.dirichlet(np.full(n, 5.0)),
        rng.normal(size=(n, d)),
    )
    bends = rng.normal(size=(k, d, d))
    bends = bends + bends.mT
    bends -= np.einsum("i,ijk->jk", w, bends)
    bends *= 0.7 / np.linalg.norm(bends, 2, axis=(1, 2)).max()
    x = z + z @ bends + rng.normal(size=(k, 1, d))
    centres, orders = np.einsum("i,ijk->jk", w, x), [rng.permutation(n) for _ in range(k)]
    points, weights = [p[o] for p, o in zip(x, orders)], [a[o] for o in orders]
    bary = mmot.barycenter(points, weights, barycenter_weights=w)
    assert bary.value == pytest.approx(w @ ((x - centres) ** 2).sum(-1) @ a, rel=1e-9)
    np.testing.assert_allclose(bary.points, centres[centres[:, 0].argsort()], atol=1e-12)


def test_a_generic_barycenter_on_the_line_has_as_many_atoms_as_a_vertex():
    rng, sizes = np.random.default_rng(0), (5, 6, 7, 4)
    points, weights = [rng.normal(size=n) for n in sizes], [rng.dirichlet([3] * n) for n in sizes]
    value = reference.full_lp(reference.barycenter_tensor(points, [1, 2, 3, 4]), weights)
    for method in ("quantile", "exact"):
        bary = mmot.barycenter(points, weights, barycenter_weights=[1, 2, 3, 4], method=method)
        assert (bary.value, len(bary.points)) == (pytest.approx(value, rel=1e-9), 19)


@pytest.mark.parametrize(("k", "n", "top"), [(3, 12, 5), (3, 30, 11), (4, 10, 4)])
def test_the_worst_tail_mixes_the_largest_points(k, n, top):
    level = k * (2 * n - top - 1) / 2
    check(mmot.FunctionCost(lambda *x: -1.0 * (sum(x) >= level), [range(n)] * k), -top / n)


@pytest.mark.parametrize("nodes", [4, 5, 11])
def test_the_manual_s_network_reliability(nodes):
    page = (Path(__file__).parents[2] / "docs" / "own-costs.md").read_text()
    (source,) = [b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "Connected(mmot" in b]
    exec(source, names := {})
    cost = names["Connected"](nodes)
    weights = [[0.01, 0.99]] * len(cost.shape)
    check(cost, 1 - 0.005 * nodes, weights)


def test_the_random_square(data_file):
    rows = np.loadtxt(data_file("random_square.csv"), delimiter=",", skiprows=1)
    bary = mmot.barycenter([rows[rows[:, 0] == i, 1:3] for i in np.unique(rows[:, 0])])
    assert (bary.result.status, bary.value) == ("optimal", pytest.approx(0.225571579, abs=1e-9))


def test_the_ten_ellipses(data_file):
    rows = np.loadtxt(data_file("ten_ellipses.csv"), delimiter=",", skiprows=1)
    bary = mmot.barycenter([rows[rows[:, 0] == i, 1:3] / 60 for i in np.unique(rows[:, 0])])
    assert bary.result.status == "optimal"
    assert bary.value == pytest.approx(0.02666316168865, abs=1e-13)
