"""The quantile coupling, against exact fractions and the full LP."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

import mmot
from tests.solver import reference
from tests.solver.instances import random_shape, random_weights, seeds


@pytest.mark.parametrize("seed", seeds(40))
def test_ties_outliers_and_slight_weights(seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, 500)
    points = [rng.integers(4, size=n) if seed % 2 else rng.normal(size=n) for n in shape]
    if seed % 5 == 0:
        points[0] = np.append(points[0][1:], 1e7)
    weights, w = random_weights(rng, shape), rng.random(len(shape))
    bary = mmot.barycenter(points, weights, barycenter_weights=w)
    assert bary.result.method == "quantile"
    reference.assert_proved(bary.result, reference.barycenter_tensor(points, w), weights)
    assert (np.diff(bary.points) > 0).all()
    for axis, a in enumerate(weights):
        means = bary.mean_given(axis)
        assert (np.isnan(means) == (a == 0)).all()
        for index in np.flatnonzero(a):
            atoms, probabilities = bary.conditional(axis, index)
            assert means[index] == pytest.approx(atoms @ probabilities, rel=1e-6, abs=1e-9)
            drawn = bary.sample_given(axis, [index] * 9, u=np.linspace(0, 1, 9))
            assert np.isin(drawn, atoms).all() and (np.diff(drawn) >= 0).all()


@pytest.mark.parametrize("sizes", [(1000, 3000), (1000, 3000, 600), (7, 49, 343, 21)])
@pytest.mark.parametrize("kind", ["none", "floats", "counts"])
def test_rounding_leaves_no_slivers(sizes, kind):
    rng = np.random.default_rng(0)
    counts = [rng.multinomial(3 * n, [1 / n] * n) if kind == "counts" else [1] * n for n in sizes]
    weights = {"none": None, "floats": [np.full(n, 1 / n) for n in sizes], "counts": counts}[kind]
    levels = {Fraction(int(c), int(sum(a))) for a in counts for c in np.cumsum(a)} - {0}
    bary = mmot.barycenter([np.sort(rng.random(n)) for n in sizes], weights)
    assert len(bary.weights) == len(bary.result.plan.mass) == len(levels)


def test_a_thousand_marginals_take_memory_for_their_points_alone():
    rng = np.random.default_rng(0)
    points, weights = list(rng.random((1000, 100))), list(rng.random((1000, 100)))

    def work(k):
        bary = mmot.barycenter(points[:k], weights[:k])
        bary.sample_given(3, range(100), random_state=0), bary.mean_given(3), bary.result.potentials
        return bary, bary.points

    work(5)
    tracemalloc.start()
    bary, atoms = work(1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 100_000
    moments = np.mean([np.average(x**2, weights=a) for x, a in zip(points, weights)])
    assert bary.value == pytest.approx(moments - bary.weights @ atoms**2, rel=1e-9)


@pytest.mark.parametrize(
    ("metric", "factor", "method"),
    [("euclidean", 1, "quantile"), ("sqeuclidean", -1, "exact"), ("coulomb", 1, "exact")],
)
def test_the_line_alone_does_not_make_it_optimal(metric, factor, method):
    points = list(np.random.default_rng(0).random((3, 6)))
    cost = mmot.PairwiseCost.from_points(points, metric, edge_weights=[1, factor, 2])
    result = mmot.solve(cost)
    assert result.method == method
    reference.assert_proved(result, cost.to_dense(), [np.full(6, 1 / 6)] * 3)
