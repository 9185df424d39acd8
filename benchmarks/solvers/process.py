"""Running a script as a whole process."""

import subprocess
import sys


def python(code: str, *arguments: str, env: dict[str, str] | None = None) -> str:
    """Run `code` in a fresh interpreter and return its standard error."""
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr.strip()[-300:]}")
    return done.stderr
