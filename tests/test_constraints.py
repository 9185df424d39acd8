import pickle
from functools import reduce
from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest

import mmot

KINDS = ["martingale", "capacity", "moment", "all"]


def random_walk(rng, k, d):
    """Prices, and the joint law of a martingale that steps to either side of where it is."""
    grid = [np.arange(-t - 1, t + 2) for t in range(k)]
    points = [np.stack(np.meshgrid(*[g] * d, indexing="ij"), -1).reshape(-1, d) for g in grid]
    law = rng.dirichlet(np.ones(3**d)) * (rng.random(3**d) < 0.8)
    law[0] += 0.1
    for x, y in pairwise(points):
        steps = abs(y - x[:, None])
        move = (steps.max(-1) <= 1) * rng.uniform(0.1, 1, (len(x), 1)) ** steps.sum(-1)
        law = law[..., None] * move / move.sum(1, keepdims=True)
    return [x[:, 0] * 1.0 if d == 1 else x * 1.0 for x in points], law / law.sum()


def instance(seed, kind):
    """A cost, weights and constraints that some plan meets. Many are degenerate."""
    rng = np.random.default_rng(seed)
    k, d = [(2, 1), (3, 1), (4, 1), (2, 2)][seed % 4]
    points, law = random_walk(rng, k, d)
    law = law * rng.choice([1, 7.5])
    cost = rng.integers(0, 3, law.shape) * 1.0 if seed % 3 == 0 else rng.normal(size=law.shape)
    if seed % 5 == 0:
        cost[(law == 0) & (rng.random(law.shape) < 0.3)] = np.inf
    values = rng.normal(size=law.shape)
    reached = (values * law).sum()
    bounds = [{"upper": reached}, {"lower": reached}, {"lower": reached, "upper": reached}]
    bounds.append({"lower": reached - 0.01, "upper": reached + 0.02})
    capacity = [1.1 * law.max(), 1.5 * law + 0.01 * rng.integers(0, 2, law.shape)][seed // 4 % 2]
    sides = {
        "martingale": mmot.Martingale(points),
        "capacity": mmot.Capacity(capacity),
        "moment": mmot.Moment(values, **bounds[seed // 2 % 4]),
    }
    weights = [np.einsum(law, range(k), [i]) for i in range(k)]
    return cost, weights, list(sides.values()) if kind == "all" else [sides[kind]]


def steps_of(martingale, shape):
    """For each date, the next step on every tuple, with a last axis for the coordinate."""
    x = [p.reshape(len(p), -1)[i] for p, i in zip(martingale.points, np.indices(shape))]
    return [b - a for a, b in pairwise(x)]


def direct_model(cost, weights, sides, free=()):
    """The optimal value of the whole LP, or inf."""
    plan, indices = (
        cp.Variable(cost.size, nonneg=True),
        np.indices(cost.shape).reshape(cost.ndim, -1),
    )
    rows = [
        np.eye(len(a))[:, indices[i]] @ plan == a for i, a in enumerate(weights) if i not in free
    ]
    rows.append(np.isinf(cost).ravel() @ plan == 0)
    for side in sides:
        if isinstance(side, mmot.Capacity):
            rows.append(plan <= np.broadcast_to(side.upper, cost.shape).ravel())
        elif isinstance(side, mmot.Moment):
            moment = np.broadcast_to(side.values, cost.shape).ravel() @ plan
            rows += [moment >= max(side.lower, -1e6), moment <= min(side.upper, 1e6)]
        else:
            for t, step in enumerate(steps_of(side, cost.shape), 1):
                for coordinate in step.reshape(cost.size, -1).T:
                    table = (np.prod(cost.shape[:t]), -1)
                    rows.append(
                        cp.sum(cp.reshape(cp.multiply(coordinate, plan), table, "C"), 1) == 0
                    )
    model = cp.Problem(cp.Minimize(np.where(np.isinf(cost), 0, cost).ravel() @ plan), rows)
    return model.solve(cp.HIGHS, highs_options={"presolve": "off"})


def dual_value(cost, weights, sides, result):
    """What the potentials and multipliers prove, once they are seen to be feasible."""
    paid = reduce(np.add.outer, result.potentials)
    value = sum(f @ a for f, a in zip(result.potentials, weights))
    for side, multiplier in zip(sides, result.multipliers, strict=True):
        if isinstance(side, mmot.Capacity):
            assert multiplier.max() <= 0
            paid, value = paid + multiplier, value + (multiplier * side.upper).sum()
        elif isinstance(side, mmot.Moment):
            paid = paid + multiplier * side.values
            value += multiplier and multiplier * (side.lower if multiplier > 0 else side.upper)
        else:
            for t, (h, step) in enumerate(zip(multiplier, steps_of(side, cost.shape)), 1):
                paid = paid + (h.reshape(*cost.shape[:t], *[1] * (cost.ndim - t), -1) * step).sum(
                    -1
                )
    assert (paid <= cost + 1e-9).all()
    return value


def verified(cost, weights, sides, result, **options):
    options |= {"constraints": sides, "multipliers": result.multipliers}
    return mmot.verify(cost, weights, result.plan, result.potentials, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_value_and_certificate_against_a_direct_model(seed, kind):
    cost, weights, sides = instance(seed, kind)
    free = (1,) if seed % 6 == 1 else ()
    result = mmot.solve(cost, weights, constraints=sides, free=free)
    expected = pytest.approx(direct_model(cost, weights, sides, free), abs=1e-6)
    assert result.status == "optimal"
    assert result.value == expected
    assert dual_value(cost, weights, sides, result) == expected
    check = verified(cost, weights, sides, result, free=free)
    assert check.feasible
    assert abs(check.gap) < 1e-7


@pytest.mark.parametrize("seed", range(16))
def test_feasibility_agrees_with_a_direct_model(seed):
    rng = np.random.default_rng(seed)
    cost, values = rng.random((2, 4, 5, 3))
    weights = [rng.dirichlet(np.full(n, 9)) for n in cost.shape]
    sides = [mmot.Capacity(rng.uniform(0.025, 0.06)), mmot.Moment(values, upper=0.3)]
    expected = direct_model(cost, weights, sides)
    if expected == np.inf:
        with pytest.raises(mmot.InfeasibleError, match=r"Capacity.* and Moment"):
            mmot.solve(cost, weights, constraints=sides)
    else:
        assert mmot.solve(cost, weights, constraints=sides).value == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(1e-18, 0), (1e18, 0), (1, 1e9), (0.1, -1e6)])
@pytest.mark.parametrize("changed", ["cost", "prices", "values", "weights"])
def test_units_do_not_matter(changed, scale, shift):
    cost, weights, (walk, cap, moment) = instance(1, "all")
    plain, total = mmot.solve(cost, weights, constraints=[walk, cap, moment]), weights[0].sum()
    given = cost
    if changed == "cost":
        given = scale * cost + shift
    elif changed == "prices":
        walk = mmot.Martingale([scale * x + shift for x in walk.points])
    elif changed == "values":
        moment = mmot.Moment(
            scale * moment.values + shift, upper=scale * moment.upper + shift * total
        )
    else:
        weights, cap = [scale * a for a in weights], mmot.Capacity(scale * cap.upper)
        moment = mmot.Moment(moment.values, upper=scale * moment.upper)
    result = mmot.solve(given, weights, constraints=[walk, cap, moment])
    plan = result.plan.to_dense() / (scale if changed == "weights" else 1)
    assert result.status == "optimal"
    assert (plan * cost).sum() == pytest.approx(plain.value, rel=1e-5 if shift else 1e-9)
    check = verified(given, weights, [walk, cap, moment], result)
    assert check.feasible
    assert check.lower_bound == pytest.approx(result.value, rel=1e-4 if shift else 1e-8, abs=0)


@pytest.mark.parametrize("share", [0.1, 0.8])
@pytest.mark.parametrize("kind", KINDS)
def test_huge_penalties_act_as_forbidden_tuples(kind, share):
    cost, weights, sides = instance(1, kind)
    best = mmot.solve(cost, weights, constraints=sides)
    unused = (best.plan.to_dense() == 0) & (np.random.default_rng(0).random(cost.shape) < share)
    result = mmot.solve(np.where(unused, 1e12, cost), weights, constraints=sides)
    assert result.value == pytest.approx(best.value, rel=1e-8)


def test_outliers_do_not_loosen_a_moment():
    rng = np.random.default_rng(0)
    cost, values = rng.random((2, 6, 6, 6))
    barred = rng.random(cost.shape) < 0.6
    sides = [mmot.Moment(np.where(barred, 1e12, values), upper=0.3)]
    expected = mmot.solve(
        np.where(barred, np.inf, cost), constraints=[mmot.Moment(values, upper=0.3)]
    )
    assert mmot.solve(cost, constraints=sides).value == pytest.approx(expected.value, rel=1e-7)


def test_three_periods_of_fifty_points():
    # Under any martingale, the squared steps add up to the rise in the second moment.
    x = np.linspace(-5, 5, 50)
    weights = [np.exp(-0.5 * (x / s) ** 2) for s in (0.6, 1.0, 1.4)]
    weights = [a / a.sum() for a in weights]
    cost = mmot.PairwiseCost.from_points([x] * 3, edges=[(0, 1), (1, 2)])
    result = mmot.solve(cost, weights, constraints=[mmot.Martingale([x] * 3)])
    assert result.status == "optimal"
    assert result.value == pytest.approx((weights[2] - weights[0]) @ x**2, rel=1e-7)


def test_verify_sees_broken_constraints_and_believes_no_multiplier():
    cost, weights, sides = instance(1, "all")
    result, loose = mmot.solve(cost, weights, constraints=sides), mmot.solve(cost, weights)
    for side in sides[:2]:
        check = mmot.verify(cost, weights, loose.plan, loose.potentials, constraints=[side])
        assert (check.feasible, check.gap) == (False, None)
    holdings, rents, slope = result.multipliers
    for size in (None, -1, 1.5, 1e18):
        wrong = size and [[size * h for h in holdings], size * rents, size * (slope - 1)]
        check = mmot.verify(
            cost, weights, result.plan, result.potentials, constraints=sides, multipliers=wrong
        )
        assert check.lower_bound < result.value - 1e-3
    with pytest.raises(ValueError, match="2 entries for 3 constraints"):
        mmot.verify(
            cost, weights, result.plan, result.potentials, constraints=sides, multipliers=[0, 0]
        )


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        ([[-2, 2], [-1, 1]], "convex order.*a call at"),
        ([[-1, 1], [-2, 2.001]], "convex order.*means differ by 0.0005"),
        ([[[1, 1], [-1, -1]], [[2, -2], [-2, 2]]], "not in convex order"),
    ],
)
def test_marginals_out_of_convex_order(points, cause):
    with pytest.raises(mmot.InfeasibleError, match=cause):
        mmot.solve(np.eye(2), constraints=[mmot.Martingale(points)])


def test_constraints_overrule_the_quantile_coupling():
    points = [np.array([-1.0, 1.0]), np.array([-2.0, 2.0])]
    cost, walk = mmot.BarycenterCost(points), [mmot.Martingale(points)]
    result = mmot.solve(cost, constraints=walk)
    assert result.value == pytest.approx((4 - 1) / 4)
    for plan in (result.plan.to_dense(), (result.plan.indices, result.plan.mass)):
        assert mmot.verify(cost, None, plan, constraints=walk).feasible


def test_constant_costs_single_points_and_idle_constraints():
    walk = mmot.Martingale([[0.0], [-1, 1]])
    assert mmot.solve(np.full((1, 2), 3.0), constraints=walk).value == pytest.approx(3)
    assert mmot.solve([[2.0]], constraints=[mmot.Martingale([[5], [5]])]).value == 2
    idle = [mmot.Capacity(np.inf), mmot.Moment(np.eye(3), lower=-1e30, upper=1e30)]
    result = pickle.loads(pickle.dumps(mmot.solve(1 - np.eye(3), constraints=idle)))
    assert result.value == pytest.approx(0)
    assert result.multipliers[1] == pytest.approx(0, abs=1e-9)


def test_running_out_of_time_never_passes_off_an_infeasible_plan():
    cost, weights, sides = instance(2, "all")
    with pytest.raises(mmot.ConvergenceError, match="before it found a feasible") as stopped:
        mmot.solve(cost, weights, constraints=sides, time_limit=1e-9)
    assert stopped.value.result.marginal_error > 1e-9


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: mmot.Capacity([[1, -1]]), {}, r"upper\[0, 1\] is negative"),
        (lambda: mmot.Capacity(np.nan), {}, "NaN"),
        (lambda: mmot.Capacity([1, 1]), {}, "one axis for each marginal"),
        (lambda: mmot.Capacity(0), {}, "infeasible"),
        (lambda: mmot.Capacity(1), {"reg": 1}, "use reg=None"),
        (lambda: mmot.Capacity(1), {"mass": 0.5}, "mass="),
        (lambda: mmot.Capacity(1), {"method": "quantile"}, "exact"),
        (lambda: mmot.Moment(np.eye(2)), {}, "lower= or upper="),
        (lambda: mmot.Moment(np.eye(2), lower=1, upper=0), {}, "no moment lies between"),
        (lambda: mmot.Moment(np.eye(2), lower=1e30), {}, "infeasible"),
        (lambda: mmot.Moment([[np.inf, 0]], upper=1), {}, "must be"),
        (lambda: mmot.Martingale([[0], [0, 1]]), {}, "shape mismatch"),
        (lambda: "martingale", {}, r"constraints\[0\] is a str"),
    ],
)
def test_bad_input(make, options, message):
    with pytest.raises(ValueError, match=message):
        mmot.solve(np.eye(2), constraints=[make()], **options)


def test_large_problems_are_refused_at_once():
    with pytest.raises(mmot.TooLargeError, match="4,000,000 tuples"):
        mmot.solve(mmot.BarycenterCost([np.arange(10.0)] * 400), constraints=[mmot.Capacity(1)])
