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
    """Cumulative shares of `weights`, each right to a rounding error or two."""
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
    at = starts[:-1].copy()
    level = np.full(2 * width, np.inf)
    axis = np.zeros(2 * width, np.int64)
    for i in range(k):
        axis[width + i] = i
        if at[i] + 1 < starts[i + 1]:
            level[width + i] = levels[at[i]]
    for node in range(width - 1, 0, -1):
        winner = 2 * node + (level[2 * node + 1] < level[2 * node])
        level[node], axis[node] = level[winner], axis[winner]
    moved, error = np.zeros(k), np.zeros(k)
    edges[0] = edge = 0.0
    low, i = level[1], axis[1]
    for t in range(len(steps)):
        if low > edge * SAME_LEVEL:
            edge = low if low * SAME_LEVEL < 1.0 else 1.0
        steps[t], edges[t + 1] = i, edge
        error[i] += abs(edge - low - moved[i])
        moved[i] = edge - low
        at[i] += 1
        low = levels[at[i]] if at[i] + 1 < starts[i + 1] else np.inf
        node = width + i
        while node > 1:
            level[node], axis[node] = low, i
            rival, rival_axis = level[node ^ 1], axis[node ^ 1]
            i = rival_axis if rival < low else i
            low = min(low, rival)
            node >>= 1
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
    last = len(edges) - 1
    for row in range(len(ranks)):
        j = ranks[row]
        low, high = entry[j], entry[j + 1] if j + 1 < len(entry) else last
        level = edges[low] + u[row] * (edges[high] - edges[low])
        if edges[high] == edges[low]:  # a weight too small to register takes the atom beside it
            low, high = 0, last
        top = edges[high]
        while high - low > 1:
            middle = (low + high) >> 1
            inside = (edges[middle] <= level) & (edges[middle] < top)
            low, high = (middle if inside else low), (high if inside else middle)
        states[row] = low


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

    Fills `centres` (that of the latest atom, for each state) and `rises` (the change in cost at each step) unless
    they are empty. The running moments are recomputed every k steps, and whenever they have
    fallen so far that their rounding error would show.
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
