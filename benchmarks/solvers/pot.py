"""POT, for two marginals and for its fixed-point barycenter."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.problems import Answer, Skip, Spread, Transport
from benchmarks.solvers import Run, solver


def _points(problem: Transport) -> list[np.ndarray]:
    if not isinstance(problem.cost, Spread):
        raise Skip("not a barycenter problem")
    return list(problem.cost.points)


@solver("pot-line", needs=("ot",))
def line(problem: Transport) -> Run:
    import ot

    x, y = (cloud[:, 0] for cloud in _points(problem))
    if problem.wanted == "value":
        return Run(lambda: ot.emd2_1d(x, y), lambda value: Answer(value=value / 4))
    return Run(
        lambda: ot.emd_1d(x, y, dense=False),
        lambda plan: Answer((np.stack([plan.row, plan.col], axis=1), plan.data)),
    )


@solver("pot-emd", needs=("ot",))
def emd(problem: Transport) -> Run:
    import ot

    return Run(
        lambda: ot.emd(*problem.weights, problem.dense(), numItermax=10**9, log=True),
        lambda output: Answer(output[0], [output[1]["u"], output[1]["v"]]),
    )


def sinkhorn(problem: Transport, method: str) -> Run:
    import ot

    # POT stops on the L2 error. This lets it stop at an L1 error of up to twice the tolerance.
    stop = 2 * problem.tol / np.sqrt(problem.shape[1])
    options = {"method": method, "stopThr": stop, "numItermax": 10**6}
    return Run(
        lambda: ot.sinkhorn(*problem.weights, problem.dense(), problem.reg, **options), Answer, 2
    )


@solver("pot-barycenter", needs=("ot",), optimal=False)
def barycenter(problem: Transport) -> Run:
    """A local search, with as many atoms as the optimum can need."""
    import ot

    points, atoms = _points(problem), sum(problem.shape) - len(problem.shape) + 1

    def read(found: Any) -> Answer:
        return Answer(star=(found.X, [each.plan for each in found.list_res]))

    return Run(lambda: ot.solve_bary_sample(points, atoms, list(problem.weights)), read)


for _name, _method in (
    ("plain", "sinkhorn"),
    ("stable", "sinkhorn_stabilized"),
    ("log", "sinkhorn_log"),
):
    solver(f"pot-sinkhorn:{_name}", needs=("ot",))(partial(sinkhorn, method=_method))
