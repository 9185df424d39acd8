"""Entropic solves on PyTorch and CuPy arrays. Without a GPU, CPU tensors stand in."""

import pickle

import numpy as np
import pytest

import mmot
from mmot import arrays
from tests.solver import reference

torch = pytest.importorskip("torch")


@pytest.fixture(params=["torch", "cupy"])
def put(request, monkeypatch):
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray
    if torch.cuda.is_available():
        return lambda array: torch.tensor(array, device="cuda")
    monkeypatch.setattr(arrays, "on_device", lambda values: isinstance(values, torch.Tensor))
    return torch.tensor


def graph(rng, shape, edges):
    return {(i, j): rng.random((shape[i], shape[j])) for i, j in edges}


def problem(kind, put, dtype=np.float64):
    rng, shape = np.random.default_rng(3), (7, 5, 6, 4)
    weights = [rng.dirichlet(np.ones(n)) for n in shape]
    if kind == "dense":
        tensor = rng.random(shape).astype(dtype)
        tensor[0, 1] = np.inf
        return put(tensor), tensor.astype(float), weights
    if kind == "points":
        points = [rng.random((n, 2)).astype(dtype) for n in shape]
        tensor = mmot.PairwiseCost.from_points(points, "euclidean").to_dense()
        return mmot.PairwiseCost.from_points([put(x) for x in points], "euclidean"), tensor, weights
    edges = {"chain": [(0, 1), (2, 1), (2, 3)], "cycle": [(0, 1), (1, 2), (2, 3), (3, 0)]}[kind]
    matrices = {edge: m.astype(dtype) for edge, m in graph(rng, shape, edges).items()}
    cost = mmot.PairwiseCost({edge: put(m) for edge, m in matrices.items()})
    return cost, reference.pairwise_tensor(matrices, shape), weights


KINDS = ["dense", "points", "chain", "cycle"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reg", [0.1, 1e-4])
@pytest.mark.parametrize("tabulate", [True, False])
def test_sweeps_on_the_device_reach_the_optimum(put, kind, reg, tabulate, monkeypatch):
    if not tabulate:
        monkeypatch.setattr("mmot.costs.pairwise.SMALL", 0)
    cost, tensor, weights = problem(kind, put)
    result = mmot.solve(cost, weights, reg=reg)
    plan = reference.gibbs_plan(tensor, weights, result.potentials, reg)
    assert reference.marginal_error(plan, weights) <= 1.01e-6
    assert result.value == pytest.approx(reference.entropic_value(tensor, weights, plan, reg))
    assert result.value_linear == pytest.approx(plan[plan > 0] @ tensor[plan > 0])
    loaded = pickle.loads(pickle.dumps(result))
    np.testing.assert_allclose(loaded.plan.to_dense(), plan, atol=1e-9)
    draws = result.plan.sample(20_000, random_state=0)
    seen = np.bincount(4 * draws[:, 1] + draws[:, 3], minlength=20).reshape(5, 4) / len(draws)
    np.testing.assert_allclose(seen, plan.sum((0, 2)), atol=0.015)


@pytest.mark.parametrize("kind", KINDS)
def test_large_arrays_stay_on_the_device(put, kind, monkeypatch):
    cost, _, weights = problem(kind, put)
    monkeypatch.setattr(mmot.kernels.exponential, "exp_affine", None)  # numpy's own route
    assert mmot.solve(cost, [put(a) for a in weights], reg=0.1).converged


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("tol", "single"), [(1e-3, True), (None, False)])
def test_float32_is_used_only_where_it_can_meet_the_tolerance(put, kind, tol, single, monkeypatch):
    cost, tensor, weights = problem(kind, put, np.float32)
    seen, exp_affine = set(), arrays.exp_affine

    def watched(matrix, *rest):
        seen.add(arrays.is_single(matrix))
        return exp_affine(matrix, *rest)

    monkeypatch.setattr(arrays, "exp_affine", watched)
    result = mmot.solve(cost, weights, reg=0.1, tol=tol)
    assert (True in seen) == single
    plan = reference.gibbs_plan(tensor, weights, result.potentials, 0.1)
    assert reference.marginal_error(plan, weights) <= 1.5 * (tol or 1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_exact_solves_and_zero_weights_take_device_arrays(put, kind):
    cost, tensor, weights = problem(kind, put)
    weights[0] = np.array([0, 1, 1, 0, 1, 1, 1]) / 5
    assert mmot.solve(cost, weights).value == pytest.approx(reference.full_lp(tensor, weights))
    expected = mmot.solve(tensor, weights, reg=0.05, free=[2]).value
    assert mmot.solve(cost, weights, reg=0.05, free=[2]).value == pytest.approx(expected, abs=1e-5)


def test_faults_on_the_device_are_named(put):
    with pytest.raises(ValueError, match=r"NaN in cost at \[1, 0\]"):
        mmot.solve(put(np.array([[0, 1], [np.nan, 0]])), reg=1)
    with pytest.raises(mmot.InfeasibleError):
        mmot.solve(put(np.array([[0, np.inf], [np.inf, 0]])), [[3, 1], [1, 3]], reg=1)


def test_a_loss_on_the_device_has_the_gradient_of_the_host(put):
    x = [np.random.default_rng(i).random((6, 2)) for i in range(3)]
    if not isinstance(put(x[0]), torch.Tensor):
        pytest.skip("losses are for PyTorch")
    points = [put(cloud).requires_grad_() for cloud in x]
    mmot.torch.points_loss(points, reg=0.05, tol=1e-9).backward()
    plan = mmot.solve(mmot.PairwiseCost.from_points(x), reg=0.05, tol=1e-9).plan
    expected = sum(2 * (x[0] / 6 - plan.marginal(0, j) @ x[j]) for j in (1, 2))
    assert points[0].grad.device == points[0].device
    np.testing.assert_allclose(points[0].grad.cpu(), expected, atol=1e-7)
