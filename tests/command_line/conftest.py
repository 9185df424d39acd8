import json
from typing import NamedTuple

import pytest

import fairness.cli
import mmot.cli


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


class Command:
    """A command line, run in this process inside an empty folder."""

    def __init__(self, main, capsys, folder):
        self.main, self.capsys, self.folder = main, capsys, folder

    def run(self, line, *more):
        status = self.main([*line.split(), *map(str, more)])
        return Ran(status, *self.capsys.readouterr())

    def __call__(self, line, *more):
        ran = self.run(line, *more)
        assert ran.status == 0, ran.err
        return ran

    def error(self, line, *more):
        """The message of a failure, which must be one line and leave every file as it was."""
        before = self.files()
        ran = self.run(line, *more)
        assert ran.status != 0
        assert ran.out == ""
        assert len(ran.err.splitlines()) == 1
        assert "MMOT_TRACEBACK" not in ran.err
        assert self.files() == before
        return ran.err

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MMOT_TRACEBACK", raising=False)
    return tmp_path


@pytest.fixture
def write(folder):
    def write(name, content):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def mmot_cli(capsys, folder):
    return Command(mmot.cli.main, capsys, folder)


@pytest.fixture
def fair_cli(capsys, folder):
    return Command(fairness.cli.main, capsys, folder)
