"""``mmot-fair repair``."""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np

import fairness
from fairness._inputs import check_order
from fairness.cli._sample import Sample, open_sample
from mmot import tables
from mmot.cli import shell
from mmot.files import atomic_path

_FIT_OPTIONS = (
    *("alpha", "support", "ks", "mean_variance", "disparate_impact", "threshold", "below"),
    *("weight", "save"),
)
# From this size on, groups whose names nothing will show are passed as their numbers.
_MANY_ROWS = 200_000


def run(options: argparse.Namespace) -> None:
    _check(options)
    figure = shell.new_figure(options.plot)
    model = _load(options) if options.model else _new(options)
    with open_sample(options, options.key) as sample, ExitStack() as outputs:
        table = sample.table
        names = _new_names(options, table)
        fair = _repair(model, sample, options)
        if figure is not None:
            fairness.plot.distributions(
                sample.scores,
                fair,
                sensitive_features=sample.groups(),
                sample_weight=sample.weights,
                ax=figure.subplots(),
            )
        fields = _figures(model, sample, fair)
        # Model and picture appear only once the table, which takes longest, is written.
        outputs.enter_context(shell.saved_figure(figure, options.plot))
        if options.save:
            model._names = {name: given for name, _, given in _several(options)}
            model.save(outputs.enter_context(atomic_path(options.save)))
        if options.output:
            tables.write_extended(options.output, table, names, _all_rows(sample, fair))
    shell.report(fields, as_json=options.json)
    if options.key and not (options.model or options.save) and options.seed is None:
        table.notes.append("keys repeat their draws under one model: add --save, or --seed")
    shell.note(table.notes)


def _check(options: argparse.Namespace) -> None:
    if not (options.output or options.save):
        raise ValueError("give -o OUT for the repaired table, or --save MODEL.json, or both")
    shell.check_outputs([options.output, options.save, options.plot], [options.file, options.model])
    if options.output:
        tables.check_table_name(options.output)
    if options.plot and len(options.score) > 1:
        raise ValueError("--plot draws one score; leave it out, or give one --score")


def _load(options: argparse.Namespace) -> "fairness.FairProjection":
    for name in _FIT_OPTIONS:
        if getattr(options, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} belongs to fitting, and --model applies a model as it is")
    model = fairness.FairProjection.load(options.model)
    for name, flag, given in _several(options):
        fitted = model._names.get(name, [])
        check_order(flag, list(map(tables.fold, given)), list(map(tables.fold, fitted)))
    return model


def _several(options: argparse.Namespace) -> list[tuple[str, str, list[str]]]:
    """The model's argument, its option and the columns, wherever their order matters."""
    roles = ("scores", "--score", options.score), ("sensitive_features", "--group", options.group)
    return [role for role in roles if len(role[2]) > 1]


def _new(options: argparse.Namespace) -> "fairness.FairProjection":
    support = options.support
    if support is not None:
        try:
            support = "input" if support == ["input"] else [float(value) for value in support]
        except ValueError:
            raise ValueError("--support takes 'input', or numbers with spaces between") from None
    alpha = 1.0 if options.alpha is None else options.alpha
    if not 0 <= alpha <= 1:
        raise ValueError(f"--alpha must be from 0 to 1, not {alpha:g}")
    return fairness.FairProjection(alpha, _constraint(options), support, options.seed)


def _constraint(options: argparse.Namespace) -> Any:
    if options.disparate_impact is not None:
        if options.threshold is None:
            raise ValueError("--disparate-impact needs --threshold, the lowest score that passes")
        return fairness.DisparateImpact(options.threshold, options.disparate_impact, options.below)
    if options.threshold is not None or options.below is not None:
        raise ValueError("--threshold and --below go with --disparate-impact")
    if options.ks is not None:
        return fairness.KolmogorovSmirnov(options.ks)
    return None if options.mean_variance is None else fairness.MeanVariance(options.mean_variance)


def _new_names(options: argparse.Namespace, table: tables.Table) -> list[str]:
    several = [f"fair_{table.names[table.column(name)]}" for name in options.score]
    names = options.name or (several if len(several) > 1 else ["fair_score"])
    if len(set(map(tables.fold, names)) - {""}) != len(options.score):
        raise ValueError("give each --score once, and either no --name or one for each")
    for name in names:
        if options.output and table.matches(name):
            raise ValueError(f"{table.path} already has a column {name!r}; give another --name")
    return names


def _repair(
    model: "fairness.FairProjection", sample: Sample, options: argparse.Namespace
) -> np.ndarray:
    keys = _keys(sample, options.key) if options.key else None
    if options.model:
        groups = sample.groups(_fitted_labels(model, sample, options))
    else:
        weights = sample.weights
        _check_weights(sample, options)
        groups = sample.groups() if options.save or len(sample.codes) < _MANY_ROWS else sample.codes
        if keys is None:
            return model.fit_transform(
                sample.scores, sensitive_features=groups, sample_weight=weights
            )
        model.fit(sample.scores, sensitive_features=groups, sample_weight=weights)
    return model.transform(
        sample.scores, sensitive_features=groups, keys=keys, random_state=options.seed
    )


def _check_weights(sample: Sample, options: argparse.Namespace) -> None:
    if sample.weights is not None:
        empty = np.bincount(sample.codes, sample.weights) == 0
        if empty.any():
            row = int((sample.codes == empty.argmax()).argmax())
            group = ", ".join(sample.labels[empty.argmax()])
            sample.fail(row, options.weight, f"all the weights of the group {group!r} are zero")


def _keys(sample: Sample, name: str) -> np.ndarray:
    keys = sample.table.texts(sample.table.column(name))
    keys = keys if sample.rows is None else keys[sample.rows]
    if (empty := keys == "").any():
        sample.fail(int(empty.argmax()), name, "the key is missing")
    return keys


def _fitted_labels(
    model: "fairness.FairProjection", sample: Sample, options: argparse.Namespace
) -> list[Any]:
    """The model's own label for each of the file's groups; one fitted in Python may be a number."""
    spelt, folded = {}, defaultdict(list)
    for label in model.groups_:
        parts = tuple(map(str, label if isinstance(label, tuple) else (label,)))
        if len(parts) != len(options.group):
            raise ValueError(
                f"{options.model} was fitted with {len(parts)} group column(s), "
                f"but {len(options.group)} were given"
            )
        spelt[parts] = label
        folded[tuple(map(tables.fold, parts))].append(label)
    labels = []
    for code, parts in enumerate(sample.labels):
        alike = folded[tuple(map(tables.fold, parts))]
        if options.exact_groups:
            alike = [spelt[parts]] if parts in spelt else []
        if len(alike) != 1:
            known = ", ".join(map(repr, alike or model.groups_[:30]))
            problem = "could be any of (give --exact-groups)" if alike else "is not in the model"
            row = int((sample.codes == code).argmax())
            sample.fail(row, options.group[0], f"the group {', '.join(parts)!r} {problem}: {known}")
        labels.append(alike[0])
    return labels


def _all_rows(sample: Sample, fair: np.ndarray) -> np.ndarray:
    columns = fair.reshape(len(fair), -1)
    if sample.rows is None:
        return columns
    values = np.full((sample.table.size, columns.shape[1]), np.nan)
    values[sample.rows] = columns
    return values


def _figures(model: "fairness.FairProjection", sample: Sample, fair: np.ndarray) -> dict[str, Any]:
    change = (fair - sample.scores).reshape(len(fair), -1)
    squares = np.einsum("ij,ij->i", change, change)
    joint = {"gap": model.gap_, "quantization_cost": model.quantization_cost_}
    return {
        "rows": len(fair),
        "groups": len(sample.labels),
        "cost_of_fairness": model.cost_,
        "mean_squared_change": float(np.average(squares, weights=sample.weights)),
        **(joint if fair.ndim > 1 else {}),
    }
