"""Running the solvers of a case, each in a process of its own under limits."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import chdir, redirect_stdout, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.cases import Case
from benchmarks.measure import Row, measure
from benchmarks.solvers import OURS, Solver, peer_of

#: Seconds that a process gets for building the problem, compiling and scoring.
OVERHEAD_SECONDS = 240
#: POT would import these frameworks, if installed, to no use.
LEAN_POT = {f"POT_BACKEND_DISABLE_{name}": "1" for name in ("PYTORCH", "JAX", "CUPY", "TENSORFLOW")}


@dataclass(frozen=True)
class Settings:
    """How cases are run."""

    seed: int = 0
    #: Use each case's tiny problem.
    tiny: bool = False
    #: False runs everything in this process, once, for the answers alone.
    timed: bool = True
    time_limit: float = 120
    peer_seconds: float = 15
    memory_mb: float = 8000
    adapters: tuple[str, ...] = ()


def _resident_mb(process: psutil.Process) -> tuple[float, float]:
    """The memory of a process, and of the commands that it started."""
    with suppress(psutil.NoSuchProcess):
        started = sum(child.memory_info().rss for child in process.children())
        return process.memory_info().rss / 1e6, started / 1e6
    return 0.0, 0.0


def _isolated(case: Case, solver: Solver, settings: Settings, limit: float, folder: Path) -> Row:
    out, log = folder / "fields.jsonl", folder / "log.txt"
    out.write_text("")
    request = {"case": case.name, "solver": solver.name, "limit": limit, "out": str(out)}
    request |= {"seed": settings.seed, "tiny": settings.tiny, "adapters": settings.adapters}
    paths = [str(Path(__file__).parents[1]), *sys.path]
    env = os.environ | LEAN_POT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))}
    command = [sys.executable, "-m", "benchmarks.measure", json.dumps(request)]
    with log.open("w") as sink:
        child = subprocess.Popen(
            command, cwd=folder, env=env, stdout=sink, stderr=sink, start_new_session=True
        )
    watched, peak, commands, row = psutil.Process(child.pid), 0.0, 0.0, dict[str, object]()
    deadline = time.monotonic() + 2 * limit + OVERHEAD_SECONDS
    try:
        while child.poll() is None and peak <= settings.memory_mb and time.monotonic() < deadline:
            time.sleep(0.1)
            own, started = _resident_mb(watched)
            peak, commands = max(peak, own + started), max(commands, started)
        ending = child.poll()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # its own group: it and the commands it started
        child.wait()
    for line in out.read_text().splitlines():
        row |= json.loads(line)
    if "status" in row:
        return row | {"peak_mb": row.get("peak_mb") or commands or None}
    if ending == -signal.SIGALRM:
        return row | {"status": "time_limit", "seconds": limit, "peak_mb": peak}
    if peak > settings.memory_mb:
        return row | {"status": "memory_limit", "peak_mb": peak}
    why = "stalled outside the timed call" if ending is None else f"exit status {ending}"
    return row | {"status": "error", "note": f"{why}: {log.read_text().strip()[-200:]}"}


def _in_process(case: Case, solver: Solver, settings: Settings, folder: Path) -> Row:
    row: Row = {}
    with chdir(folder), redirect_stdout(StringIO()):
        for fields in measure(case, solver, settings.seed, tiny=settings.tiny, limit=None):
            row |= fields
    return row


def _limit(case: Case, solver: Solver, settings: Settings, earlier: Sequence[Row]) -> float:
    """A peer gets long enough to settle the target, and no longer than its fastest method."""
    if solver.name == OURS:
        return settings.time_limit
    times = {row["solver"]: row["seconds"] for row in earlier if row["status"] == "ok"}
    enough = max(settings.peer_seconds, 1.5 * (case.target.speedup or 1) * times.get(OURS, 0))
    siblings = [max(t, 1) for name, t in times.items() if peer_of(name) == peer_of(solver.name)]
    return min(settings.time_limit, enough, *siblings)


def _disagreement(row: Row, earlier: Sequence[Row]) -> Row:
    """Of two feasible answers to one problem, the dearer is not optimal."""
    for other in earlier:
        if other["status"] == "ok" and other["optimal"] and other.get("accuracy"):
            accuracy = max(row["accuracy"], other["accuracy"])
            if math.isclose(row["value"], other["value"], rel_tol=accuracy):
                continue
            if row["value"] < other["value"]:
                return {"status": "disputed", "note": f"cheaper than {other['solver']}'s optimum"}
            if row["optimal"]:
                return {"status": "wrong", "note": f"dearer than {other['solver']}'s plan"}
    return {}


def run_case(case: Case, solvers: Sequence[Solver], settings: Settings) -> Iterator[Row]:
    """Yield one row per solver, as each finishes."""
    rows: list[Row] = []
    with TemporaryDirectory(prefix="mmot-benchmark-") as name:
        for solver in solvers:
            row: Row = {"case": case.name, "solver": solver.name, "optimal": solver.optimal}
            if absent := [module for module in solver.needs if find_spec(module) is None]:
                row |= {"status": "skipped", "note": f"{absent[0]} is not installed"}
            elif settings.timed:
                limit = _limit(case, solver, settings, rows)
                row |= _isolated(case, solver, settings, limit, Path(name))
            else:
                row |= _in_process(case, solver, settings, Path(name))
            if row["status"] == "ok" and row["accuracy"]:
                row |= _disagreement(row, rows)
            rows.append(row)
            yield row
