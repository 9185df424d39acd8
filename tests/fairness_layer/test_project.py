import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import fairness
from tests.fairness_layer.oracles import remark_7, tied_sample


@pytest.mark.parametrize("seed", range(4))
def test_cost_and_conditionals_are_those_of_the_quantile_functions(seed):
    x, s = tied_sample(seed, n=80, groups=2 + seed)
    model, laws = fairness.FairProjection().fit(x, sensitive_features=s), remark_7(x, s)
    for (group, score), law in laws.items():
        values, odds = model.distribution(score, group)
        np.testing.assert_allclose(values, list(law), atol=1e-13)
        np.testing.assert_allclose(odds, list(law.values()), atol=1e-13)
    means = [sum(b * p for b, p in laws[g, v].items()) for v, g in zip(x, s)]
    np.testing.assert_allclose(model.expected(x, sensitive_features=s), means, atol=1e-13)
    cost = np.mean([sum((b - v) ** 2 * p for b, p in laws[g, v].items()) for v, g in zip(x, s)])
    assert fairness.cost_of_fairness(x, sensitive_features=s) == pytest.approx(cost, rel=1e-12)


@pytest.mark.parametrize("weights", [None, [1, 9, 2, 3, 1, 5, 1, 2]])
def test_every_single_row_keeps_the_law_of_remark_7(weights):
    x, s = np.array([0.0, 0, 0, 1, 2, 3, 5, 5]), np.array([0, 0, 0, 0, 1, 1, 1, 1])
    laws = remark_7(x.repeat(weights or 1), s.repeat(weights or 1))
    options = {"sensitive_features": s, "sample_weight": weights}
    draws = np.array([fairness.project(x, random_state=i, **options) for i in range(1500)])
    for row in range(len(x)):
        law = laws[s[row], x[row]]
        counts = [np.isclose(draws[:, row], b).sum() for b in law]
        assert sum(counts) == len(draws)
        if len(law) > 1:
            assert stats.chisquare(counts, np.multiply(list(law.values()), 1500)).pvalue > 1e-4


@pytest.mark.parametrize("n", [40, 3000, 70_000])
@pytest.mark.parametrize("kind", ["tied", "continuous", "rounded", "clustered"])
def test_sample_ks_is_within_its_bound(n, kind):
    rng = np.random.default_rng(n)
    x, s = tied_sample(n, n, groups=4)
    noise = rng.normal(size=n)
    x = {
        "tied": x,
        "continuous": x + noise,
        "rounded": (x + noise).round(3),
        "clustered": 1 + 2e-16 * n * (x + noise),
    }[kind]
    out = fairness.project(x, sensitive_features=s, random_state=0)
    worst = max(
        stats.ks_2samp(out[s == a], out[s == b], method="asymp").statistic
        for a, b in itertools.combinations(range(4), 2)
    )
    assert worst <= 2 / np.bincount(s).min()
    for group in range(4):
        order = np.lexsort([out[s == group], x[s == group]])
        assert (np.diff(out[s == group][order]) >= 0).all()
    if n > 1000:
        cost = fairness.cost_of_fairness(x, sensitive_features=s)
        assert np.mean((out - x) ** 2) == pytest.approx(cost, rel=20 / n + 1e-3, abs=0)


@pytest.mark.parametrize("seed", range(12))
def test_weighted_ks_is_within_twice_the_largest_share(seed):
    x, s = tied_sample(seed, n=[60, 400, 5000][seed % 3])
    w = np.random.default_rng(seed).uniform(size=len(x)) ** 2 * (np.arange(len(x)) % 7 != 6)
    out = fairness.project(x, sensitive_features=s, sample_weight=w, random_state=seed)
    largest = (w / np.bincount(s, w)[s]).max()
    assert fairness.ks_disparity(out, sensitive_features=s, sample_weight=w) <= 2 * largest


def test_draws_within_a_tie_do_not_follow_the_order_of_the_rows():
    x, s = np.r_[np.zeros(4000), np.arange(4000.0)], np.repeat([0, 1], 4000)
    for weights in (None, np.full(8000, 0.5)):
        out = fairness.project(x, sensitive_features=s, sample_weight=weights, random_state=0)
        assert abs(np.corrcoef(out[:3999], out[1:4000])[0, 1]) < 0.06


@pytest.mark.parametrize(("scale", "shift"), [(1e-18, 0), (1e18, 0), (1, 1e9), (-3, -5e9)])
@pytest.mark.parametrize("kind", ["parity", "means", "ks", "impact"])
def test_scaling_and_shifting_change_the_answer_only_as_the_maths_says(scale, shift, kind):
    x, s = tied_sample(0)
    scale = scale if kind == "parity" else abs(scale)

    def run(a, b):
        constraint = {
            "parity": None,
            "means": fairness.MeanVariance(0.05 * a**2),
            "ks": fairness.KolmogorovSmirnov(0.1),
            "impact": fairness.DisparateImpact(2.5 * a + b, 0.8),
        }[kind]
        model = fairness.FairProjection(constraint=constraint).fit(a * x + b, sensitive_features=s)
        return model.cost_ / a**2, (model.expected(a * x + b, sensitive_features=s) - b) / a

    (cost, means), (moved_cost, moved_means) = run(1, 0), run(scale, shift)
    assert moved_cost == pytest.approx(cost, rel=1e-6)
    np.testing.assert_allclose(moved_means, means, atol=2e-6)


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
def test_alpha_is_the_straight_line(alpha):
    x, s = tied_sample(1)
    options = {"sensitive_features": s}
    full = fairness.project(x, random_state=5, **options)
    part = fairness.project(x, alpha=alpha, random_state=5, **options)
    np.testing.assert_allclose(part, x + alpha * (full - x), atol=1e-14)
    cost = fairness.cost_of_fairness(x, **options)
    assert fairness.cost_of_fairness(x, alpha=alpha, **options) == pytest.approx(alpha**2 * cost)


def test_one_group_a_group_of_one_and_a_thousand_groups():
    x = np.array([0.1, 0.7, 0.3, 0.3])
    assert fairness.project(x, sensitive_features=["a"] * 4).tolist() == x.tolist()
    assert fairness.cost_of_fairness(x, sensitive_features=["a"] * 4) == 0
    assert fairness.project([0, 4, 8, 4], sensitive_features=list("aaab"))[:3].tolist() == [1, 4, 7]
    rng = np.random.default_rng(0)
    s = rng.integers(1000, size=60_000)
    out = fairness.project(rng.normal(s / 100), sensitive_features=s)
    assert fairness.ks_disparity(out, sensitive_features=s) <= 2 / np.bincount(s).min()


def test_the_error_falls_as_theorem_8_says():
    # With eta_s(X) ~ N(m_s, sd_s^2), the fair regressor is sum_t pi_t (m_t + sd_t X).
    pi, m, sd = np.array([0.3, 0.7]), np.array([-1.0, 2.0]), np.array([0.5, 1.5])
    rng = np.random.default_rng(0)

    def errors(n):
        s, X = rng.choice(2, n, p=pi), rng.normal(size=n)
        y, eta = m[s] + sd[s] * X + rng.normal(size=n), np.empty(n)
        for g in (0, 1):
            eta[s == g] = np.polyval(np.polyfit(X[s == g], y[s == g], 1), X[s == g])
        out = fairness.project(eta, sensitive_features=s, random_state=rng)
        law = stats.norm.ppf((np.arange(n) + 0.5) / n, pi @ m, pi @ sd)
        cost = fairness.cost_of_fairness(eta, sensitive_features=s)
        return np.mean((np.sort(out) - law) ** 2), np.mean((out - pi @ m - pi @ sd * X) ** 2), cost

    small, medium, large = (np.mean([errors(n) for _ in range(8)], 0) for n in (200, 2000, 20_000))
    assert (medium[:2] < small[:2] / 3).all() and (large[:2] < medium[:2] / 3).all()
    assert (large[:2] < 2e-3).all()
    assert large[2] == pytest.approx(pi @ ((m - pi @ m) ** 2 + (sd - pi @ sd) ** 2), rel=0.02)


def test_imports_are_lazy_and_the_main_path_needs_no_scikit_learn(tmp_path):
    script = """if True:
        import sys, fairness
        assert not {"numba", "sklearn", "matplotlib"} & set(sys.modules)
        x, s = [1, 2, 2, 5], list("aabb")
        fairness.project(x, sensitive_features=s), str(fairness.audit(x, sensitive_features=s))
        fairness.FairProjection().fit(x, sensitive_features=s).save(sys.argv[1])
        fairness.FairProjection.load(sys.argv[1]).transform(x, sensitive_features=s, keys=s)
        assert not {"sklearn", "matplotlib", "pandas", "polars", "ot", "cvxpy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.json"], check=True)
