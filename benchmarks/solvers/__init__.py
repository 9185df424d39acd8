"""Adapters: each turns a problem into one call to be timed, and its output into an `Answer`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from benchmarks.problems import Answer

OURS = "mmot"


@dataclass(frozen=True)
class Run:
    """Only `call` is timed. `read` converts what it returned."""

    call: Callable[[], Any]
    read: Callable[[Any], Answer]
    #: The factor by which the solver's own stopping rule may miss the problem's tolerance.
    slack: float = 1.0


@dataclass(frozen=True)
class Solver:
    """A registered adapter. A name is a peer's, or ``peer:method`` if it has several."""

    name: str
    prepare: Callable[[Any], Run]
    #: Modules without which it is skipped.
    needs: tuple[str, ...] = ()
    #: Suites that it runs on, besides the cases that name it as a peer.
    suites: tuple[str, ...] = ()
    #: False for a method that does not promise the optimum: it need only be feasible.
    optimal: bool = True
    #: True if `prepare` compiles the call, so that a tiny run would warm nothing.
    compiled: bool = False


SOLVERS: dict[str, Solver] = {}


def solver(name: str, **facts: Any) -> Callable[[Callable[[Any], Run]], Callable[[Any], Run]]:
    """Register the decorated adapter, with any further fields of `Solver`."""

    def register(prepare: Callable[[Any], Run]) -> Callable[[Any], Run]:
        SOLVERS[name] = Solver(name, prepare, **facts)
        return prepare

    return register


def peer_of(name: str) -> str:
    """The peer that a solver's name belongs to."""
    return name.partition(":")[0]


def load(adapters: Iterable[str] = ()) -> dict[str, Solver]:
    """All solvers, mmot first, with those that the named modules register."""
    for module in ("ours", "lp", "pot", "ott", "repair"):
        import_module(f"benchmarks.solvers.{module}")
    for module in adapters:
        import_module(module)
    return SOLVERS
