"""mmot and fairness, called as a user would call them, under default settings."""

import os
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mmot
from benchmarks.problems import Answer, Dense, Help, Pairs, Problem, Scores, Skip, Table, Transport
from benchmarks.solvers import OURS, Run, solver
from benchmarks.solvers.process import python

DRAWS = 10_000


def cost_of(problem: Transport) -> Any:
    """The problem's cost as mmot takes it."""
    cost = problem.cost
    if isinstance(cost, Dense):
        return cost.tensor
    if not isinstance(cost, Pairs):
        return mmot.BarycenterCost(cost.points)
    if cost.given:
        return mmot.PairwiseCost(cost.given)
    return mmot.PairwiseCost.from_points(cost.points, cost.metric, edges=cost.edges)


def options_of(problem: Transport) -> dict[str, Any]:
    """The options that define the problem, as `mmot.solve` and `mmot.verify` take them."""
    options: dict[str, Any] = {"reg": problem.reg, **problem.options}
    if problem.martingale is not None:
        options["constraints"] = [mmot.Martingale(problem.martingale)]
    if problem.capacity is not None:
        options["constraints"] = [mmot.Capacity(problem.capacity)]
    if problem.moment is not None:
        options["constraints"] = [mmot.Moment(problem.moment[0], upper=problem.moment[1])]
    return options


def _needed(module: str) -> Any:
    if find_spec(module) is None:
        raise Skip(f"{module} is not installed")
    return import_module(module)


def _transport(problem: Transport) -> Run:
    # Uniform weights are left to the default, for mmot as for its peers on the line.
    weights = None if all(a.min() == a.max() for a in problem.weights) else problem.weights

    def call() -> tuple[Any, Answer]:
        result = mmot.solve(cost_of(problem), weights, progress=False, **options_of(problem))
        if problem.wanted == "value":
            return None, Answer(value=result.value)
        plan: Any = result.plan
        return result, Answer(
            plan=(plan.indices, plan.mass) if problem.reg is None else plan,
            value=result.value,
            draws=plan.sample(DRAWS, random_state=0) if problem.wanted == "draws" else None,
        )

    def read(output: tuple[Any, Answer]) -> Answer:
        result, answer = output
        if result is None:
            return answer
        multipliers = None if problem.plain else result.multipliers
        return replace(
            answer, potentials=result.potentials, multipliers=multipliers, proved=result.converged
        )

    return Run(call, read)


def _gradient(problem: Transport) -> Run:
    torch, cost = _needed("torch"), problem.cost
    if not isinstance(cost, Pairs):
        raise Skip("gradients are timed on pairwise costs")

    def call() -> Any:
        points = [torch.tensor(x, requires_grad=True) for x in cost.points]
        loss = mmot.torch.points_loss(points, problem.weights, reg=problem.reg)
        return loss.item(), torch.autograd.grad(loss, points)

    def read(output: Any) -> Answer:
        again = _transport(problem)
        solved = again.read(again.call())
        return replace(solved, value=output[0], gradient=[g.numpy() for g in output[1]])

    return Run(call, read)


def _scores(problem: Scores) -> Run:
    import fairness

    scores: Any = problem.scores
    groups: Any = problem.labels()
    if problem.container != "numpy":
        series = _needed(problem.container).Series
        scores, groups = series(scores), series(groups)

    def fit() -> Any:
        return fairness.FairProjection(random_state=0).fit(scores, sensitive_features=groups)

    model = fit() if problem.task == "row" else None
    calls = {
        "project": lambda: fairness.project(scores, sensitive_features=groups, random_state=0),
        "fit_transform": lambda: fit().transform(scores, sensitive_features=groups),
        "row": lambda: model and model.transform(scores[:1], sensitive_features=groups[:1]),
    }
    return Run(calls[problem.task], lambda fair: Answer(scores=fair))


def _command(package: str, *arguments: str, env: dict[str, str] | None = None) -> str:
    code = f"import sys; from {package}.cli import main; sys.exit(main())"
    return python(code, *arguments, env=env)


def _repair(problem: Table) -> Run:
    out = Path("repaired.csv")
    arguments = ["repair", str(problem.path), "--score", problem.score, "--group", problem.group]
    arguments += ["--seed", "0", "-o", str(out)]
    return Run(lambda: _command("fairness", *arguments), lambda _: Answer(file=out))


def _help(problem: Help) -> Run:
    def read(_: str) -> Answer:
        log = _command(
            problem.package, "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
        )
        return Answer(modules=frozenset(row.split("|")[-1].strip() for row in log.splitlines()))

    return Run(lambda: _command(problem.package, "--help"), read)


@solver(OURS)
def ours(problem: Problem) -> Run:
    if isinstance(problem, Scores):
        return _scores(problem)
    if isinstance(problem, Table):
        return _repair(problem)
    if isinstance(problem, Help):
        return _help(problem)
    return _gradient(problem) if problem.wanted == "gradient" else _transport(problem)
