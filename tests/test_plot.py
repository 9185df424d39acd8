import io

import numpy as np
import pytest

import mmot

Figure = pytest.importorskip("matplotlib.figure").Figure

LABELS = [r"$10k-$\20k", "_second"]


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO(), format="png")  # a label read as maths fails only here


@pytest.mark.parametrize("reg", [None, 0.2])
def test_pair_marginals_are_sums_of_the_plan(reg):
    plan = mmot.solve(np.random.default_rng(0).random((3, 4, 5)), reg=reg).plan
    figure = mmot.plot.pair_marginals(plan, labels=[*LABELS, "c"], figure=Figure())
    figure.savefig(io.BytesIO(), format="png")
    for panel, summed in zip(figure.axes, (2, 1, 0)):
        np.testing.assert_allclose(panel.images[0].get_array(), plan.to_dense().sum(summed))
    assert (figure.axes[0].get_ylabel(), figure.axes[0].get_xlabel()) == tuple(LABELS)


def test_a_huge_sparse_plan_is_binned_without_loss():
    size = 200_000
    indices = np.arange(size).repeat(2).reshape(-1, 2)
    plan = mmot.SparsePlan((size, size), indices, np.ones(size))
    image = mmot.plot.pair_marginals(plan, figure=Figure()).axes[0].images[0].get_array()
    np.testing.assert_array_equal(image, np.eye(250) * size / 250)


def test_a_coupling_joins_the_points_of_each_tuple(ax):
    plan = mmot.SparsePlan((2, 2), [[0, 1], [1, 0]], [0.75, 0.25])
    lines = mmot.plot.coupling(plan, [[0, 2], [9, 5]], labels=LABELS, ax=ax).collections[0]
    assert np.array(lines.get_segments()).tolist() == [[[0, 0], [5, 1]], [[2, 0], [9, 1]]]
    assert lines.get_linewidths()[0] > lines.get_linewidths()[1]


def test_an_entropic_coupling_is_sampled(ax):
    points = np.random.default_rng(0).random((2, 30))
    plan = mmot.solve(np.subtract.outer(*points) ** 2, reg=0.1).plan
    lines = mmot.plot.coupling(plan, points, max_lines=20, ax=ax).collections[0].get_segments()
    assert 1 < len(lines) <= 20
    assert np.isin(np.array(lines)[:, 1, 0], points[1]).all()


def test_a_barycenter_on_the_line_is_a_distribution_function(ax):
    points, weights = [[2, 0], [8, 10]], [[3, 1], None]
    mmot.plot.barycenter(mmot.barycenter(points, weights), points, weights, labels=LABELS, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [0, 0.25], [2, 1]]
    assert ax.lines[2].get_xydata().tolist() == [[4, 0], [4, 0.25], [5, 0.5], [6, 1]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*LABELS, "barycenter"]


def test_a_barycenter_in_the_plane_has_areas_by_mass(ax):
    points = [[[0, 0]], [[2, 0], [0, 2]]]
    discs = mmot.plot.barycenter(mmot.barycenter(points, [None, [1, 3]]), ax=ax).collections[0]
    areas = dict(zip(map(tuple, discs.get_offsets().tolist()), discs.get_sizes()))
    assert areas[0, 1] == pytest.approx(3 * areas[1, 0])


def test_convergence_follows_the_history(ax):
    result = mmot.solve(np.random.default_rng(0).random((4, 4, 4)), reg=0.02)
    drawn = mmot.plot.convergence(result, ax=ax).lines[0].get_xydata()
    np.testing.assert_allclose(drawn[:, 1], np.array(result.history)[:, 1], atol=1e-15)


def test_convergence_without_iterations(ax):
    result = mmot.solve(mmot.BarycenterCost([[0, 1], [2, 3]]))
    assert mmot.plot.convergence(result, ax=ax).get_title() == "quantile: optimal"


def test_errors(ax):
    plan = mmot.SparsePlan((1, 1), [[0, 0]], [1.0])
    with pytest.raises(ValueError, match="two different axes"):
        mmot.plot.pair_marginals(plan, [(0, 2)])
    with pytest.raises(ValueError, match="on the line"):
        mmot.plot.coupling(plan, [[[0, 1]], [[2, 3]]], ax=ax)
    with pytest.raises(ValueError, match="in the plane"):
        mmot.plot.measures([np.zeros((2, 3))], ax=ax)
    with pytest.raises(ValueError, match="labels has 2"):
        mmot.plot.measures([[0]], labels=LABELS, ax=ax)
