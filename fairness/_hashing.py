"""Compiled loops built on one 64-bit mixer: numbering values, and turning rows into uniforms.

Saved models depend on `text_uniforms` and `integer_uniforms`: their output must never change.
"""

from typing import Any

import numpy as np

from mmot.compiled import jit

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BELOW_ONE = 1.0 - 2.0**-53


@jit
def _mix(word: Any) -> Any:
    """The SplitMix64 finaliser."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@jit
def _unit(word: Any) -> float:
    return np.int64(_mix(word) >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@jit
def _absorb(state: Any, word: Any) -> Any:
    state = (state ^ np.uint64(word)) * _GOLDEN
    return state ^ (state >> np.uint64(32))


@jit
def _hash_row(words: np.ndarray, row: int) -> Any:
    if words.ndim == 1:  # settled at compile time
        return _mix(np.uint64(words[row]))
    state = _GOLDEN
    for column in range(words.shape[1]):
        state = state * _GOLDEN + np.uint64(words[row, column])
    return _mix(state)


@jit
def _rows_differ(words: np.ndarray, one: int, other: int) -> bool:
    if words.ndim == 1:
        return words[one] != words[other]
    differs = False
    for column in range(words.shape[1]):
        differs |= words[one, column] != words[other, column]
    return differs


@jit
def _number_rows(
    words: np.ndarray, start: int, slots: np.ndarray, firsts: np.ndarray, count: int, codes: Any
) -> tuple[int, int]:
    """Number rows from `start` until `firsts` is full; return the next row and the count."""
    mask = slots.size - 1
    for row in range(start, len(words)):
        slot = np.int64(_hash_row(words, row)) & mask
        while True:
            code = slots[slot]
            if code < 0:
                if count == firsts.size:
                    return row, count
                code = slots[slot] = count
                firsts[count] = row
                count += 1
                break
            if not _rows_differ(words, firsts[code], row):
                break
            slot = (slot + 1) & mask
        codes[row] = code
    return len(words), count


def factorize(words: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Number the distinct rows of an integer vector or matrix, or give up past `limit`.

    Returns each row's number and each number's first row.
    """
    codes = np.empty(len(words), np.int32)
    firsts = np.empty(0, np.int64)
    row = count = 0
    while row < len(words):
        if count >= limit:
            return None
        room = min(max(1024, 16 * count), limit)
        slots = np.full(1 << (4 * room - 1).bit_length(), -1, np.int32)
        known, firsts = firsts[:count], np.empty(room, np.int64)
        if count:
            _number_rows(words[known], 0, slots, firsts, 0, np.empty(count, np.int32))
            firsts[:count] = known
        row, count = _number_rows(words, row, slots, firsts, count, codes)
    return codes, firsts[:count]


@jit
def row_uniforms(rows: np.ndarray, seed: int) -> np.ndarray:
    """Independent uniforms, each a function of the seed and the row number."""
    start = _mix(np.uint64(seed))
    u = np.empty(rows.size)
    for i in range(rows.size):
        u[i] = _unit(start + np.uint64(rows[i]) * _GOLDEN)
    return u


@jit
def text_uniforms(characters: np.ndarray, lengths: np.ndarray, salt: int) -> np.ndarray:
    """One uniform per string, from the code points of all strings laid end to end."""
    u = np.empty(lengths.size)
    at = 0
    for i in range(lengths.size):
        state = _mix(np.uint64(salt))
        for j in range(at + lengths[i] - 1, at - 1, -1):
            state = _absorb(state, characters[j])
        at += lengths[i]
        u[i] = _unit(state)
    return u


@jit
def integer_uniforms(keys: np.ndarray, salt: int) -> np.ndarray:
    """What `text_uniforms` gives for the integers written in decimal."""
    u = np.empty(keys.size)
    ten = np.uint64(10)
    for i in range(keys.size):
        state = _mix(np.uint64(salt))
        rest = np.uint64(-keys[i]) if keys[i] < 0 else np.uint64(keys[i])
        while True:
            state = _absorb(state, rest % ten + np.uint64(48))
            rest //= ten
            if rest == 0:
                break
        u[i] = _unit(_absorb(state, 45) if keys[i] < 0 else state)
    return u


@jit
def spread(
    rows: np.ndarray, counts: np.ndarray, weights: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle each tie of `rows` in place, and give its rows evenly spaced uniforms.

    Tie j is the next ``counts[j]`` rows. Returns each row's tie and its uniform. With
    `weights` (empty for none) the rows lie round a circle, each on an arc of its weight, and
    the circle is turned at random: shuffling alone would not make a row's place uniform.
    """
    ties, u = np.empty(rows.size, np.int64), np.empty(rows.size)
    state, start = _mix(np.uint64(seed)), 0
    for tie in range(counts.size):
        size = counts[tie]
        for j in range(1, size):
            state += _GOLDEN
            other = start + int(_unit(state) * (j + 1))
            rows[start + j], rows[other] = rows[other], rows[start + j]
        state += _GOLDEN
        turn = _unit(state)
        if size == 1:
            ties[start], u[start] = tie, turn
        elif weights.size == 0:
            for j in range(size):
                ties[start + j], u[start + j] = tie, min((j + turn) / size, _BELOW_ONE)
        else:
            total = 0.0
            for j in range(start, start + size):
                u[j] = total + weights[rows[j]] / 2
                total += weights[rows[j]]
            for j in range(start, start + size):
                place = u[j] / total + turn
                ties[j], u[j] = tie, place - np.floor(place)
        start += size
    return ties, u
