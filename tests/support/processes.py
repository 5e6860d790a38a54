"""Real Python processes for tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def environment(**settings):
    """The test's environment, with the examples and the test support importable. None unsets a variable."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "examples")]), **settings}
    return {name: str(value) for name, value in env.items() if value is not None}


def run(*command, check=True, input=None, **settings):
    result = subprocess.run(
        [str(part) for part in command],
        env=environment(**settings),
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def script(source, name="app.py"):
    path = Path(name).absolute()
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return path


def python(source, *arguments, **settings):
    return run(sys.executable, script(source), *arguments, **settings)


def instrumented_python(path, *arguments, **settings):
    return run(BIN / "opentelemetry-instrument", sys.executable, path, *arguments, **settings)
