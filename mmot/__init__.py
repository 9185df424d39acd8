"""Discrete multimarginal optimal transport, with answers that carry their own proof."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmot._barycenter import Barycenter, barycenter
    from mmot._solve import solve
    from mmot._verify import Verification, verify
    from mmot.constraints import Capacity, Martingale, Moment
    from mmot.costs.barycenter import BarycenterCost
    from mmot.costs.base import Cost, Priced
    from mmot.costs.function import FunctionCost
    from mmot.costs.pairwise import PairwiseCost
    from mmot.errors import ConvergenceError, InfeasibleError, TooLargeError
    from mmot.plans.base import Plan
    from mmot.plans.sparse import SparsePlan
    from mmot.result import Result

__version__ = "0.1.0"

__all__ = [
    "Barycenter",
    "BarycenterCost",
    "Capacity",
    "ConvergenceError",
    "Cost",
    "FunctionCost",
    "InfeasibleError",
    "Martingale",
    "Moment",
    "PairwiseCost",
    "Plan",
    "Priced",
    "Result",
    "SparsePlan",
    "TooLargeError",
    "Verification",
    "barycenter",
    "solve",
    "verify",
]

# Names load on first use, so that `mmot --help` does not wait for numba.
_HOMES = {
    "_barycenter": ("Barycenter", "barycenter"),
    "_solve": ("solve",),
    "_verify": ("Verification", "verify"),
    "constraints": ("Capacity", "Martingale", "Moment"),
    "costs.barycenter": ("BarycenterCost",),
    "costs.base": ("Cost", "Priced"),
    "costs.function": ("FunctionCost",),
    "costs.pairwise": ("PairwiseCost",),
    "errors": ("ConvergenceError", "InfeasibleError", "TooLargeError"),
    "plans.base": ("Plan",),
    "plans.sparse": ("SparsePlan",),
    "result": ("Result",),
}
_SUBMODULES = ("plot", "torch")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"mmot.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"mmot.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'mmot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
