"""The notebooks run, draw their pictures, and stay small."""

import json
import re
import sys
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
MAX_BYTES = 400_000

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", [])]


def pictures(cells):
    return sum("image/png" in output.get("data", {}) for output in outputs(cells))


def stored_cells(path):
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


@each_notebook
def test_it_runs_and_draws(path, tmp_path, monkeypatch):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    pytest.importorskip("matplotlib")
    # A kernel of our own, since the user's "python3" may belong to another environment.
    kernel = tmp_path / "kernels" / "under-test"
    kernel.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Under test", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path), kernel_name=kernel.name, timeout=600)
    assert pictures(notebook.cells) >= pictures(stored_cells(path))
    printed = "".join(out.get("text", "") for out in outputs(notebook.cells))
    assert re.findall(r".*Warning: (?!.*invalid escape sequence).*", printed) == []


@each_notebook
def test_it_is_stored_small_with_pictures_and_without_outside_data(path):
    cells = stored_cells(path)
    assert path.stat().st_size <= MAX_BYTES
    assert pictures(cells) > 0
    assert not any(out.get("name") == "stderr" for out in outputs(cells)), "a stored progress bar?"
    assert outputs(cell for cell in cells if "MMOT_DATA" in "".join(cell["source"])) == []
