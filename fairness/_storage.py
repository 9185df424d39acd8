"""Saved models: versioned JSON. Every version ever written must stay readable."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairness._constraints import DisparateImpact, KolmogorovSmirnov, MeanVariance
from fairness._groups import plain
from fairness._repair import Options, Repair, fit_repair, read_options
from fairness._table import Table
from fairness._vectors import Cells, Joint
from mmot.files import atomic_path

FORMAT = "fairness.FairProjection"
VERSION = 1

_CONSTRAINTS = {kind.__name__: kind for kind in (DisparateImpact, KolmogorovSmirnov, MeanVariance)}


class Saved(NamedTuple):
    options: Options
    repair: Repair
    salt: int
    names: dict[str, list[str]]


def write(path: str | os.PathLike[str], saved: Saved) -> None:
    options, repair, salt, names = saved
    table, rule, constraint = repair.table, repair.rule, options.constraint
    model: dict[str, Any] = {
        **options._asdict(),
        "constraint": constraint
        and {"kind": type(constraint).__name__, **dataclasses.asdict(constraint)},
        "salt": f"{salt:016x}",
        "groups": [
            {"label": label, "scores": scores, "weights": weights}
            for label, scores, weights in zip(table.labels, table.scores, table.weights)
        ],
    }
    if names:
        model["names"] = names
    if isinstance(rule, Joint):  # a coupling found within a time limit cannot be found again
        model["coupling"] = {
            "indices": rule.indices,
            "mass": rule.mass,
            "gap": rule.gap,
            **rule.cells._asdict(),
            "support": repair.support,
        }
    body = _text(model)
    head = _text({"format": FORMAT, "version": VERSION, "sha256": _digest(body)})
    with atomic_path(path) as scratch:
        scratch.write_text(f'{head[:-1]},"model":{body}}}\n', encoding="utf-8")


def read(path: str | os.PathLike[str]) -> Saved:
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or not a saved model: not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged or not a saved model: its format is not {FORMAT!r}")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} was saved by a newer release (file version {version}; this release reads "
            f"up to {VERSION}): upgrade mmot"
        )
    if version != VERSION or document.get("sha256") != _digest(_text(document.get("model"))):
        raise ValueError(f"{path} is damaged: it does not match its checksum and version")
    try:
        return _restore(document["model"])
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _text(value: Any) -> str:
    return json.dumps(value, default=np.ndarray.tolist, sort_keys=True, separators=(",", ":"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _restore(model: dict[str, Any]) -> Saved:
    settings = {name: model[name] for name in Options._fields}
    if settings["constraint"] is not None:
        fields = dict(settings["constraint"])
        settings["constraint"] = _CONSTRAINTS[fields.pop("kind")](**fields)
    options = read_options(**settings)
    table = Table(
        [plain(group["label"]) for group in model["groups"]],
        [np.array(group["scores"], np.float64) for group in model["groups"]],
        [np.array(group["weights"]) for group in model["groups"]],
    )
    salt, names = int(model["salt"], 16), model.get("names", {})
    if "coupling" not in model:
        return Saved(options, fit_repair(table, options), salt, names)
    coupling = model["coupling"]
    cells = Cells(coupling["error"], [np.array(drift) for drift in coupling["drift"]])
    indices, mass = np.array(coupling["indices"]), np.array(coupling["mass"])
    support = None if coupling["support"] is None else np.array(coupling["support"])
    repair = Repair(Joint(table, indices, mass, coupling["gap"], cells), options.alpha, support)
    return Saved(options, repair, salt, names)
