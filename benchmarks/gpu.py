"""Entropic solves on a CUDA card, beside OTT-JAX on the same card: ``python -m benchmarks.gpu``.

Both start from arrays on the card and stop at the same marginal error, which is recomputed here
in float64 from the potentials. OTT is compiled ahead of time.
"""

import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import mmot

# Cost, marginals, points in each, and reg as a share of the cost's standard deviation.
CASES = [
    *itertools.product(["dense"], [3], [215, 500], [0.05, 0.005]),
    ("dense", 4, 64, 0.05),
    ("dense", 6, 14, 0.05),
    *itertools.product(["points"], [3], [128, 500], [0.05]),
    ("points", 4, 64, 0.05),
]
PRECISIONS = [("float64", 1e-6), ("float32", 1e-3)]


def _best(call: Callable[[], Any]) -> tuple[Any, float]:
    times: list[float] = []
    while len(times) < 2 or sum(times) < 1:
        start = time.perf_counter()
        output = call()
        times.append(time.perf_counter() - start)
        if times[-1] > 5:
            break
    return output, min(times)


def _error(tensor: Any, logs: list[np.ndarray], reg: float) -> float:
    k, plan = tensor.ndim, -tensor / reg
    for axis, h in enumerate(logs):
        plan += tensor.new_tensor(h).reshape([-1 if i == axis else 1 for i in range(k)])
    plan.exp_()
    marginals = (plan.sum([i for i in range(k) if i != axis]) for axis in range(k))
    return max(float((marginal - 1 / len(marginal)).abs().sum()) for marginal in marginals)


def _ott(data: Any, shape: tuple[int, ...], reg: float, tol: float) -> Callable[[], Any]:
    import jax
    from ott.experimental import mmsinkhorn

    method = mmsinkhorn.MMSinkhorn(threshold=(len(shape) - 1) * tol, max_iterations=20_000)

    def solve(data: Any) -> Any:
        if isinstance(data, tuple):
            return method(data, epsilon=reg).potentials
        weights = tuple(jax.numpy.full(n, 1 / n) for n in shape)
        return mmsinkhorn.run((data, weights, reg), method, method.init_state(shape)).potentials

    data = jax.device_put(data)
    compiled = jax.jit(solve).lower(data).compile()
    return lambda: jax.block_until_ready(compiled(data))


def _compare(kind: str, k: int, n: int, share: float, dtype: str, tol: float) -> str:
    import jax
    import torch

    jax.config.update("jax_enable_x64", dtype == "float64")
    points = np.random.default_rng(0).random((k, n, 2)).astype(dtype)
    host = mmot.PairwiseCost.from_points(points).to_dense()
    reg, tensor = share * float(host.std()), torch.tensor(host, device="cuda")
    given, clouds = tensor.to(getattr(torch, dtype)), torch.tensor(points, device="cuda")

    def ours() -> mmot.Result:
        cost = given if kind == "dense" else mmot.PairwiseCost.from_points(clouds)
        return mmot.solve(cost, reg=reg, tol=tol)

    ours()
    result, seconds = _best(ours)
    error = _error(tensor, [f / reg - np.log(n) for f in result.potentials], reg)
    data = host.astype(dtype) if kind == "dense" else tuple(points)
    potentials, peer_seconds = _best(_ott(data, host.shape, reg, tol))
    peer_error = _error(tensor, [np.array(f, float) / reg for f in potentials], reg)
    cells = [f"{kind} {n}^{k}", share, dtype, f"{seconds * 1e3:.0f} ms", f"{error:.0e}"]
    cells += [f"{peer_seconds * 1e3:.0f} ms", f"{peer_error:.0e}", f"{peer_seconds / seconds:.1f}x"]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import torch

    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a CUDA card, with PyTorch and JAX built for it")
    print(torch.cuda.get_device_name(), "\n")
    print("| Cost | reg / std | Type | mmot | Error | OTT | Error | Speed-up |")
    print("|---" * 8 + "|")
    for (dtype, tol), case in itertools.product(PRECISIONS, CASES):
        print(_compare(*case, dtype, tol), flush=True)  # type: ignore[call-arg]


if __name__ == "__main__":
    main()
