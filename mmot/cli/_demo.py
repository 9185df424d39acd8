"""``mmot demo``: one problem for each method, on data that scikit-learn ships."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, load_digits

import mmot
from mmot.cli import shell
from mmot.cli._results import figures


def run(options: argparse.Namespace) -> None:
    shell.note(["the first run compiles the solvers, which takes longer; later runs reuse them"])
    rows = []
    for title, cost, weights, reg in _problems():
        mmot.solve(cost, weights, reg=reg, progress=options.progress)  # not timed: it may compile
        started = time.perf_counter()
        result = mmot.solve(cost, weights, reg=reg, progress=options.progress)
        rows.append({"problem": title, **figures(result), "seconds": time.perf_counter() - started})
    if options.json:
        shell.print_json(rows)
        return
    formats = {"method": "", "status": "", "value": ".9g", "gap": ".1e", "seconds": ".4f"}
    lines = [[row["problem"], *(format(row[k], f) for k, f in formats.items())] for row in rows]
    shell.print_rows([["problem", *formats], *lines])


def _problems() -> Iterator[tuple[str, Any, Any, float | None]]:
    diabetes = load_diabetes(scaled=False)
    age_group = np.digitize(diabetes.data[:, 0], [40, 50, 60])
    progression = [diabetes.target[age_group == group] for group in range(4)]
    yield "Diabetes progression in 4 age groups", mmot.BarycenterCost(progression), None, None

    digits = load_digits()
    images = digits.images[digits.target == 3][:3]
    pixels = [np.argwhere(image).astype(float) for image in images]
    ink = [image[image > 0] / image.sum() for image in images]
    cost = mmot.BarycenterCost(pixels).to_dense()
    size = " x ".join(map(str, cost.shape))
    yield f"3 images of a 3, {size} pixels", cost, ink, None
    yield "The same, with reg = 0.05", cost, ink, 0.05
