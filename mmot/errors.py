"""The errors that mmot raises beside plain ValueError."""

from typing import Any


class InfeasibleError(ValueError):
    """No plan has the given marginals and avoids the forbidden tuples."""


class TooLargeError(ValueError):
    """The request needs more memory than this machine has. Nothing was allocated."""


class ConvergenceError(RuntimeError):
    """The solver stopped short of `tol`. The best result so far is in ``result``."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
