"""The solver's options going in, and its figures coming out."""

import argparse
from typing import Any

import mmot

_FIGURES = (
    *("status", "converged", "method", "value", "value_linear", "lower_bound", "gap"),
    *("marginal_error", "n_iter"),
)


def solver_options(options: argparse.Namespace) -> dict[str, Any]:
    names = ("reg", "method", "tol", "max_iter", "time_limit", "progress")
    return {name: getattr(options, name) for name in names} | {"strict": not options.no_strict}


def figures(result: "mmot.Result") -> dict[str, Any]:
    return {name: getattr(result, name) for name in _FIGURES}


def caveats(result: "mmot.Result") -> list[str]:
    if result.converged:
        return []
    return [f"the solver stopped early ({result.status}); this is its best plan, not the optimum"]
