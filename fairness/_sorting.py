"""Compiled loops that order rows by group and by score, and find the nearest fitted score."""

import numpy as np

from mmot.compiled import jit

# Below this size a binary search stays in cache and numpy's argsort is as quick as packing.
_SMALL = 2048


@jit
def relabel(codes: np.ndarray, new: np.ndarray) -> None:
    for row in range(codes.size):
        codes[row] = new[codes[row]]


@jit
def pair_up(codes: np.ndarray, new: np.ndarray, groups: np.ndarray, width: int) -> None:
    """Replace each code by its cell in a table with one row of `width` cells per group."""
    for row in range(codes.size):
        codes[row] = groups[row] * width + new[codes[row]]


@jit
def bucket_starts(codes: np.ndarray, buckets: int) -> np.ndarray:
    starts = np.zeros(buckets + 1, np.int64)
    for code in codes:
        starts[code + 1] += 1
    for bucket in range(buckets):
        starts[bucket + 1] += starts[bucket]
    return starts


@jit
def bucket_rows(codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A counting sort: the row numbers, bucket by bucket."""
    at = starts.copy()
    rows = np.empty(codes.size, np.int64)
    for row in range(codes.size):
        rows[at[codes[row]]] = row
        at[codes[row]] += 1
    return rows


@jit
def bucket_values(codes: np.ndarray, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values[bucket_rows(codes, starts)]``, reading `values` in order."""
    at = starts.copy()
    out = np.empty(codes.size)
    for row in range(codes.size):
        out[at[codes[row]]] = values[row]
        at[codes[row]] += 1
    return out


@jit
def _pack(bits: np.ndarray, width: int) -> np.ndarray:
    """Integers that sort as the floats do, with the position in their lowest `width` bits."""
    keys = np.empty(bits.size, np.int64)
    for i in range(bits.size):
        ordered = bits[i] ^ ((bits[i] >> 63) & 0x7FFFFFFFFFFFFFFF)
        keys[i] = (ordered >> width << width) | i
    return keys


@jit
def _unpack(keys: np.ndarray, width: int, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Gather by sorted keys, which become the rows; an insertion sort settles the bits lost.

    Returns the sorted values, or nothing if too many differ in those bits alone.
    """
    out = np.empty(values.size)
    for i in range(keys.size):
        position = keys[i] & ((1 << width) - 1)
        out[i], keys[i] = values[position], rows[position]
    moves = 0
    for i in range(1, keys.size):
        j = i
        while j > 0 and out[j - 1] > out[j]:
            out[j - 1], out[j] = out[j], out[j - 1]
            keys[j - 1], keys[j] = keys[j], keys[j - 1]
            j -= 1
        moves += i - j
        if moves > 4 * keys.size:
            return out[:0]
    return out


def sort_with(values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort `values` and carry `rows` along, by a plain sort: argsort costs several times more."""
    if values.size > _SMALL:
        width = values.size.bit_length()
        keys = _pack(values.view(np.int64), width)
        keys.sort()
        ordered = _unpack(keys, width, values, rows)
        if ordered.size:
            return ordered, keys
    order = np.argsort(values, kind="stable" if values.size <= _SMALL else None)
    return values[order], rows[order]


@jit
def runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values of a sorted array, and how often each occurs."""
    size = 1
    for i in range(1, ordered.size):
        size += ordered[i] != ordered[i - 1]
    if size == ordered.size:
        return ordered, np.ones(size, np.int64)
    values, counts = np.empty(size), np.zeros(size, np.int64)
    at = -1
    for i in range(ordered.size):
        at += i == 0 or ordered[i] != ordered[i - 1]
        values[at] = ordered[i] + 0.0  # one zero, not two
        counts[at] += 1
    return values, counts


@jit
def _closer(atoms: np.ndarray, low: int, score: float) -> int:
    high = min(low + 1, atoms.size - 1)
    return low + (high - low) * (atoms[high] - score < score - atoms[low])


@jit
def nearest(atoms: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The index of the sorted atom nearest to each score; of two, the lower."""
    index = np.empty(scores.size, np.int64)
    for i in range(scores.size):
        low, size = 0, atoms.size
        while size > 1:
            half = size >> 1
            low += half * (atoms[low + half] <= scores[i])
            size -= half
        index[i] = _closer(atoms, low, scores[i])
    return index


@jit
def _nearest_sorted(atoms: np.ndarray, scores: np.ndarray) -> np.ndarray:
    index = np.empty(scores.size, np.int64)
    low = 0
    for i in range(scores.size):
        while low + 1 < atoms.size and atoms[low + 1] <= scores[i]:
            low += 1
        index[i] = _closer(atoms, low, scores[i])
    return index


def locate(
    atoms: np.ndarray, scores: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nearest atoms, with the scores and rows in whichever order was quickest to look up."""
    if atoms.size > _SMALL and scores.size > max(_SMALL, atoms.size // 64):
        scores, rows = sort_with(scores, rows)
        return _nearest_sorted(atoms, scores), scores, rows
    return nearest(atoms, scores), scores, rows


@jit
def scatter(out: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """``out[rows] = values``, without holding the interpreter."""
    for i in range(rows.size):
        out[rows[i]] = values[i]
