"""Peers of the fairness layer and of its command."""

from pathlib import Path
from typing import Any

from benchmarks.problems import Answer, Scores, Table
from benchmarks.solvers import Run, solver
from benchmarks.solvers.process import python

EQUIPY_SCRIPT = """
import sys
import pandas
from equipy.fairness import FairWasserstein

path, score, group, out = sys.argv[1:]
table = pandas.read_csv(path)
scores, groups, model = table[score].to_numpy(float), table[[group]], FairWasserstein()
model.fit(scores, groups)
table.assign(fair_score=model.transform(scores, groups)).to_csv(out, index=False)
"""

COPY_SCRIPT = """
import sys
import duckdb

duckdb.read_csv(sys.argv[1]).write_csv(sys.argv[2])
"""


@solver("equipy", needs=("equipy",), optimal=False)
def equipy(problem: Scores) -> Run:
    import pandas
    from equipy.fairness import FairWasserstein

    scores, groups = problem.scores, pandas.DataFrame({"group": problem.labels()})

    def fit() -> Any:
        model = FairWasserstein()
        model.fit(scores, groups)
        return model

    def read(fair: Any) -> Answer:
        return Answer(scores=fair)

    if problem.task == "row":
        model, row = fit(), groups[:1]
        return Run(lambda: model.transform(scores[:1], row), read)
    return Run(lambda: fit().transform(scores, groups), read)


@solver("equipy-script", needs=("equipy",), optimal=False)
def equipy_script(problem: Table) -> Run:
    out = Path("equipy.csv")
    arguments = (str(problem.path), problem.score, problem.group, str(out))
    return Run(lambda: python(EQUIPY_SCRIPT, *arguments), lambda _: Answer(file=out))


@solver("duckdb-copy", needs=("duckdb",), optimal=False)
def duckdb_copy(problem: Table) -> Run:
    """Only reads the file and writes it again: the floor for any repair."""
    out = Path("copied.csv")
    return Run(lambda: python(COPY_SCRIPT, str(problem.path), str(out)), lambda _: Answer(file=out))
