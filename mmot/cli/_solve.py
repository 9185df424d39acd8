"""``mmot solve``."""

import argparse
import time
from typing import Any

import mmot
from mmot.cli import shell
from mmot.cli._npz import read_potentials, read_problem, write_result
from mmot.cli._results import caveats, figures, solver_options


def run(options: argparse.Namespace) -> None:
    shell.check_outputs([options.output, options.plot], [options.problem, options.init])
    figure = shell.new_figure(options.plot)
    free = options.free or []
    problem = read_problem(options.problem, free)
    settings = solver_options(options)
    settings.update(free=free, mass=options.mass)
    if penalties := options.unbalanced:
        settings["unbalanced"] = penalties if len(penalties) > 1 else penalties[0]
    if options.init:
        settings["potentials_init"] = read_potentials(options.init)
    solve = mmot.solve  # imported before the clock starts
    started = time.perf_counter()
    result = solve(problem.cost, problem.weights, **settings)
    seconds = time.perf_counter() - started
    if figure is not None:
        _draw(figure, result)
    with shell.saved_figure(figure, options.plot):
        if options.output:
            write_result(options.output, result, options.reg)
    fields = {"shape": problem.cost.shape, **figures(result), "seconds": round(seconds, 3)}
    shell.report(fields, as_json=options.json)
    unused = [f"{options.problem}: the array {name!r} was not used" for name in problem.unused]
    shell.note([*unused, *caveats(result)])


def _draw(figure: Any, result: "mmot.Result") -> None:
    height = 3.2 if len(result.plan.shape) <= 3 else 7
    figure.set_size_inches(10, height + 2.5)
    above, below = figure.subfigures(2, 1, height_ratios=[height, 2.5])
    mmot.plot.pair_marginals(result.plan, figure=above)
    mmot.plot.convergence(result, ax=below.subplots())
