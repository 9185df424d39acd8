"""Two marginals by POT's network simplex. Its answer is priced like any other."""

import threading

import numpy as np

from mmot.clock import Clock, SetUp
from mmot.kernels.atoms import tightening
from mmot.solvers.pool import Pool
from mmot.types import Floats, Ints, Vectors

IN_BACKGROUND = 250_000
"""Cells from which POT runs on a thread, so that Ctrl-C and `time_limit` need not wait for it."""


def network_simplex(
    matrix: Floats | None, weights: Vectors, clock: Clock
) -> tuple[Ints, Floats, list[Floats]] | None:
    """Tuples, their shares of the mass, and potentials; None if POT cannot be trusted to try."""
    if matrix is None:
        return None
    low, high = float(matrix.min()), float(matrix.max())
    if not 0 < high - low < np.inf:
        return None
    with SetUp.running():
        from ot import emd

    # POT is only right on costs and masses of order one.
    unit, spread = matrix, high - low
    if 0 <= low < spread and 0.5 < spread < 16 and matrix.flags.writeable:
        low, spread = 0.0, 1.0
    else:
        unit = matrix - low
        unit /= spread
    (a, b), answers = (w / w.sum() for w in weights), []

    def run() -> None:
        answers.append(emd(a, b, unit, numItermax=2**62, log=True, center_dual=False))

    if matrix.size < IN_BACKGROUND:
        run()
    else:
        worker = threading.Thread(target=run, daemon=True)
        worker.start()
        while worker.is_alive() and not clock.expired:
            worker.join(0.05)
            clock.show()
    if not answers or answers[0][1]["result_code"] != 1:
        return None
    plan, log = answers[0]
    f, g = log["u"], log["v"]
    rows, columns = np.divmod(np.flatnonzero(plan.ravel() > 0), len(b))
    shares = plan[rows, columns]
    real = shares > 1e-13 * np.minimum(a[rows], b[columns])
    f, g = f - a @ f, g + a @ f
    return (
        np.stack([rows, columns], axis=1)[real],
        shares[real],
        [f * spread + low, g * spread],
    )


def sharpened(f: Vectors, pool: Pool, used: int, noise: float) -> list[Floats]:
    """POT's potentials carry the rounding error of its large artificial costs; take it out.

    Its basis is the first `used` tuples of the pool, and others that are tight within `noise`.
    """
    slack = pool.reduced(f)
    tight = used + np.flatnonzero(np.abs(slack[used:]) < noise)
    arcs = np.append(np.arange(used), tight[np.argsort(slack[tight])])
    ends = pool.tuples[arcs] + np.array([0, len(f[0])])
    shifts = tightening(ends, slack[arcs], len(f[0]) + len(f[1]))
    return [f[0] + shifts[: len(f[0])], f[1] - shifts[len(f[0]) :]]
