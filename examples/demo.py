"""`make demo`: capture an unmodified agent, look at the captures, and promote them with the real CLI.

The model is a local stand-in, unless you set OPENAI_BASE_URL, OPENAI_API_KEY and perhaps OPENAI_MODEL.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fake_llm
from offline import OFFLINE

HERE = Path(__file__).absolute().parent
OUTPUT = Path("demo-output").absolute()


def run(program, *arguments, **settings):
    shown = [*(f"{name}={value}" for name, value in settings.items()), program, *map(str, arguments)]
    print(f"\n$ {' '.join(shown).replace(f'{HERE.parent}{os.sep}', '')}", flush=True)
    subprocess.run([program, *arguments], cwd=OUTPUT, env={**os.environ, **settings}, check=True)


def main():
    shutil.rmtree(OUTPUT / ".evalshift", ignore_errors=True)
    OUTPUT.mkdir(exist_ok=True)
    run(
        "opentelemetry-instrument",
        "python",
        HERE / "zero_code.py",
        EVALSHIFT_CAPTURE="1",
        EVALSHIFT_SUITE="support",
    )
    run("evalshift-otel", "show", "conv-42")
    run("evalshift", "capture", "sync", "--rounds", "all")

    golden = OUTPUT / ".evalshift/suites/support/golden.jsonl"
    cases = len(golden.read_bytes().splitlines()) if golden.exists() else 0
    print(f"\n{cases} of 2 turns are now test cases, in {golden.relative_to(OUTPUT.parent)}")
    return 0 if cases == 2 else 1


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("EVALSHIFT_", "OTEL_"))]:
        del os.environ[name]  # Your own bucket and collector stay out of this.
    os.environ.update(OFFLINE, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with fake_llm.serve() as url:
        if not os.environ.get("OPENAI_BASE_URL"):
            os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="stand-in")
        sys.exit(main())
