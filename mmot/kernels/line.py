"""Loops of the quantile coupling.

The coupling is a staircase through the sorted points. State 0 takes the first point of every
marginal, and step t moves the one marginal `steps[t]` to its next point. State t has the
quantile levels from `edges[t]` to `edges[t + 1]`; states with some width are the atoms.
"""

import numpy as np

from mmot.compiled import jit
from mmot.types import EPS, Floats, Ints

SAME_LEVEL = 1 + 8 * EPS
"""Levels within this ratio differ by rounding alone; kept apart, they would leave slivers."""


@jit
def is_sorted(x: Floats) -> bool:
    for j in range(1, len(x)):  # noqa: SIM110
        if x[j] < x[j - 1]:
            return False
    return True


@jit
def fill_levels(weights: Floats, levels: Floats) -> None:
    """Cumulative shares of `weights`, each right to a rounding error or two. Empty is uniform."""
    if not len(weights):
        for j in range(len(levels)):
            levels[j] = (j + 1) / len(levels)
        return
    total = carry = 0.0
    for j in range(len(weights)):
        grown = total + weights[j]
        added = grown - total
        carry += (total - (grown - added)) + (weights[j] - added)
        total = grown
        levels[j] = total + carry
    total = levels[-1]
    for j in range(len(weights)):
        levels[j] /= total


@jit
def merge_levels(levels: Floats, starts: Ints, steps: Ints, edges: Floats) -> float:
    """Fill `steps` and `edges` by a tournament; return the largest L1 error of a marginal."""
    k = len(starts) - 1
    width = 1
    while width < k:
        width *= 2
    # Levels are compared as integers, which order alike and need no branches.
    at, bits, never = starts[:-1].copy(), levels.view(np.int64), np.int64(2**63 - 1)
    level, axis = np.full(2 * width, never), np.zeros(2 * width, np.int64)
    for i in range(k):
        axis[width + i] = i
        if at[i] + 1 < starts[i + 1]:
            level[width + i] = bits[at[i]]
    for node in range(width - 1, 0, -1):
        winner = 2 * node + (level[2 * node + 1] < level[2 * node])
        level[node], axis[node] = level[winner], axis[winner]
    moved, error = np.zeros(k), np.zeros(k)
    edges[0] = edge = 0.0
    i, one = axis[1], np.uint64(1)
    for t in range(len(steps)):
        reached = levels[at[i]]
        if reached > edge * SAME_LEVEL:
            edge = reached if reached * SAME_LEVEL < 1.0 else 1.0
        steps[t], edges[t + 1] = i, edge
        error[i] += abs(edge - reached - moved[i])
        moved[i] = edge - reached
        at[i] += 1
        low, place = bits[at[i]] if at[i] + 1 < starts[i + 1] else never, np.uint64(width + i)
        while place > one:
            level[place], axis[place] = low, i
            lead = level[place ^ one] - low
            beaten = lead >> 63
            low, i = low + (lead & beaten), i ^ ((i ^ axis[place ^ one]) & beaten)
            place >>= one
    edges[-1] = 1.0
    return (error + np.abs(moved)).max()


@jit
def entry_states(steps: Ints, starts: Ints, entry: Ints) -> None:
    """For each sorted point, the first state that holds it."""
    at = starts[:-1].copy()
    entry[at] = 0
    for t in range(len(steps)):
        at[steps[t]] += 1
        entry[at[steps[t]]] = t + 1


@jit
def state_tuples(steps: Ints, starts: Ints, order: Ints, states: Ints, tuples: Ints) -> None:
    """The caller's indices at each of the rising `states`."""
    at = starts[:-1].copy()
    t = 0
    for row in range(len(states)):
        while t < states[row]:
            at[steps[t]] += 1
            t += 1
        for i in range(len(at)):
            tuples[row, i] = order[at[i]]


@jit
def draw_states(edges: Floats, entry: Ints, ranks: Ints, u: Floats, states: Ints) -> None:
    """The atom at the share `u` of each sorted point's own levels, for one marginal."""
    last, batch = len(edges) - 1, 32
    spans, levels = np.empty(batch, np.int64), np.empty(batch)
    for first in range(0, len(ranks), batch):  # searches in step overlap their cache misses
        found, widest = states[first : first + batch], 0
        for row in range(len(found)):
            j = ranks[first + row]
            low, high = entry[j], entry[j + 1] if j + 1 < len(entry) else last
            bottom, top = edges[low], edges[high]
            level = bottom + u[first + row] * (top - bottom)
            if top == bottom:  # a weight too small to register takes the atom beside it
                low, high, top = 0, last, 1.0
            levels[row] = level if level < top else np.nextafter(top, 0.0)
            if high - low <= 8:
                for state in range(low + 1, high):
                    low += edges[state] <= levels[row]
                high = low + 1
            found[row], spans[row], widest = low, high - low, max(widest, high - low)
        while widest > 1:
            for row in range(len(found)):
                half = spans[row] >> 1
                found[row] += half * (edges[found[row] + half] <= levels[row])
                spans[row] -= half
            widest -= widest >> 1


@jit
def _moments(x: Floats, at: Ints, w: Floats, anchor: int) -> tuple[float, float, float]:
    """An origin, the weighted mean from it, and the variance of the points `x[at]`."""
    origin, mean, variance = x[at[anchor]], 0.0, 0.0
    for i in range(len(at)):
        mean += w[i] * (x[at[i]] - origin)
    for i in range(len(at)):
        variance += w[i] * (x[at[i]] - origin - mean) ** 2
    return origin, mean, variance


@jit
def walk_barycenter(
    x: Floats, starts: Ints, w: Floats, steps: Ints, edges: Floats, centres: Floats, rises: Floats
) -> float:
    """The barycenter cost of the staircase on the sorted points `x`, in O(1) a step.

    Fills `centres` (that of the latest atom, for each state) and `rises` (the change in cost at
    each step) unless they are empty. The running moments are recomputed every k steps, and
    whenever they have fallen so far that their rounding error would show.
    """
    k, anchor = len(w), int(np.argmax(w))
    at = starts[:-1].copy()
    origin, mean, variance = _moments(x, at, w, anchor)
    value = carry = 0.0
    age, peak, centre = 0, variance, -np.inf
    for t in range(len(edges) - 1):
        width = edges[t + 1] - edges[t]
        if width > 0 or len(rises):
            if k <= 4 or age >= k or peak > 16 * variance or mean * mean > 64 * variance:
                origin, mean, variance = _moments(x, at, w, anchor)
                origin, mean = origin + mean, mean - ((origin + mean) - origin)
                age, peak = 0, variance
            if width > 0:
                term = width * variance - carry
                grown = value + term
                carry, value = (grown - value) - term, grown
                centre = max(centre, origin + mean)
        if len(centres):
            centres[t] = centre
        if t < len(steps):
            i = steps[t]
            at[i] += 1
            move = x[at[i]] - x[at[i] - 1]
            rise = w[i] * move * (2 * (x[at[i] - 1] - origin - mean) + (1 - w[i]) * move)
            mean += w[i] * move
            variance += rise
            age, peak = age + 1, max(peak, variance)
            if len(rises):
                rises[t] = rise
    return value


@jit
def sum_tree(values: Floats) -> Floats:
    """A binary tree of partial sums, with `values` as its second half."""
    tree = np.concatenate((values, values))
    for node in range(len(values) - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    return tree


@jit
def range_sums(tree: Floats, bounds: Ints) -> Floats:
    """The sum of the values between each two neighbouring `bounds`."""
    sums = np.zeros(len(bounds) - 1)
    for j in range(len(sums)):
        low, high = bounds[j] + len(tree) // 2, bounds[j + 1] + len(tree) // 2
        while low < high:
            sums[j] += (tree[low] if low & 1 else 0.0) + (tree[high - 1] if high & 1 else 0.0)
            low, high = (low + 1) >> 1, high >> 1
    return sums


@jit
def sample_distance(x: Floats, y: Floats) -> float:
    """The squared Wasserstein distance of two sorted samples, on whole-number levels."""
    n, m = len(x), len(y)
    i = j = level = 0
    total = 0.0
    while i < n:
        part = 0.0
        for _ in range(1024):  # short sums keep the rounding error small
            a, b = (i + 1) * m, (j + 1) * n
            part += (min(a, b) - level) * (x[i] - y[j]) ** 2
            i, j, level = i + (a <= b), j + (b <= a), min(a, b)
            if i == n:
                break
        total += part / n / m
    return total


@jit
def sample_atoms(x_order: Ints, y_order: Ints, total: float, tuples: Ints, mass: Floats) -> None:
    """The atoms of the same coupling, given each sample's order."""
    n, m = len(x_order), len(y_order)
    i = j = level = 0
    unit = total / n / m
    for atom in range(len(mass)):
        a, b = (i + 1) * m, (j + 1) * n
        tuples[atom, 0], tuples[atom, 1] = x_order[i], y_order[j]
        mass[atom] = (min(a, b) - level) * unit
        i, j, level = i + (a <= b), j + (b <= a), min(a, b)
