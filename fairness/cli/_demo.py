"""``mmot-fair demo``: a tree's tied scores on the diabetes data, made fair by sex."""

import argparse

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.tree import DecisionTreeRegressor

import fairness
from mmot.cli import shell

_STORY = """\
A tree of depth 3 gives {patients} diabetes patients only {distinct_scores} distinct scores.
Making them fair by sex takes an expected mean squared change of {cost_of_fairness:.2f}.
In this draw it is {mean_squared_change:.2f}.
"""


def run(options: argparse.Namespace) -> None:
    shell.check_outputs([options.plot], [])
    figure = shell.new_figure(options.plot)
    features, target = load_diabetes(return_X_y=True, scaled=False)
    sex = np.array([f"sex {code:g}" for code in features[:, 1]])  # the data does not say which
    tree = DecisionTreeRegressor(max_depth=3, random_state=0).fit(features, target)
    scores = tree.predict(features)
    fair = fairness.project(scores, sensitive_features=sex, random_state=0)
    stages = {
        name: {
            "ks_between_sexes": fairness.ks_disparity(values, sensitive_features=sex),
            "mean_squared_error": float(np.mean((values - target) ** 2)),
        }
        for name, values in (("before", scores), ("after", fair))
    }
    fields = {
        "patients": len(scores),
        "distinct_scores": len(np.unique(scores)),
        "cost_of_fairness": fairness.cost_of_fairness(scores, sensitive_features=sex),
        "mean_squared_change": float(np.mean((fair - scores) ** 2)),
    }
    if figure is not None:
        fairness.plot.distributions(scores, fair, sensitive_features=sex, ax=figure.subplots())
    with shell.saved_figure(figure, options.plot):
        if options.json:
            shell.print_json(fields | stages)
            return
        print(_STORY.format(**fields))
        rows = [[name, *(f"{v:.4f}" for v in stage.values())] for name, stage in stages.items()]
        shell.print_rows([["", "KS between sexes", "mean squared error (in sample)"], *rows])
