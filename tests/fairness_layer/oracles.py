"""Slow, plain versions of what the package computes."""

import itertools
from collections import Counter
from fractions import Fraction

import numpy as np


def tied_sample(seed, n=300, groups=3, values=6):
    rng = np.random.default_rng(seed)
    s = np.r_[np.arange(groups), rng.integers(groups, size=n - groups)]
    return rng.binomial(values - 1, 0.25 + 0.5 * s / groups).astype(float), s


def remark_7(x, s):
    """{(group, score): {fair score: probability}}, from the quantile functions, in fractions."""
    sorted_scores = {g: sorted(Fraction(v) for v in x[s == g].tolist()) for g in set(s.tolist())}
    cuts = sorted({Fraction(i, len(v)) for v in sorted_scores.values() for i in range(len(v) + 1)})
    laws, ties = {}, Counter(zip(s.tolist(), x.tolist()))
    for low, high in itertools.pairwise(cuts):
        z = {g: v[int(low * len(v))] for g, v in sorted_scores.items()}
        b = float(sum(len(sorted_scores[g]) * z[g] for g in z) / len(x))
        for g, v in sorted_scores.items():
            law = laws.setdefault((g, float(z[g])), {})
            law[b] = law.get(b, 0) + float((high - low) * len(v) / ties[g, float(z[g])])
    return laws


def output_law(model, x, s):
    """Every outcome of every row, as scores, groups and weights; and the mean squared change."""
    values, groups, odds, change = [], [], [], 0.0
    for score, group in zip(x, s):
        v, p = model.distribution(score, group)
        values += list(v)
        groups += [group] * len(v)
        odds += list(p)
        change += p @ ((v - score) ** 2).reshape(len(v), -1).sum(axis=1) / len(x)
    return np.array(values), {"sensitive_features": groups, "sample_weight": odds}, change
