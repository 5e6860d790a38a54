"""`make demo`: record an unmodified agent, then gate two models on its runs. All models are local stand-ins.

One candidate says the same in other words, and passes. The other never looks the order up, and fails.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fake_judge
import fake_llm
from fake_llm import Call
from offline import OFFLINE

HERE = Path(__file__).absolute().parent
OUTPUT = Path("demo-output").absolute()
ORDERS = [f"A-{number}" for number in range(17, 29)]
STATUSES = {"openai/gpt-rewording": 0, "openai/gpt-careless": 1}


def stand_in(request):
    if fake_judge.is_asked(request):
        return fake_judge.decide(request)
    order = re.search(r"A-\d+", request["messages"][1]["content"])[0]
    reply = fake_llm.decide(request)
    text = reply.text.replace("A-17", order)
    calls = reply.calls and (Call("call_order", "lookup_order", {"order_id": order}), reply.calls[1])
    if request["model"] == "gpt-rewording":
        text, calls = text.replace("has shipped;", "is on its way, and"), calls[::-1]
    if request["model"] == "gpt-careless":
        calls = calls[1:]
    return reply._replace(text=text, calls=calls)


def run(program, *arguments, **settings):
    shown = [*(f"{name}={value}" for name, value in settings.items()), program, *map(str, arguments)]
    print(f"\n$ {' '.join(shown).replace(f'{HERE.parent}{os.sep}', '')}", flush=True)
    return subprocess.run([program, *arguments], cwd=OUTPUT, env={**os.environ, **settings}).returncode


def main():
    shutil.rmtree(OUTPUT / ".evalshift", ignore_errors=True)
    OUTPUT.mkdir(exist_ok=True)
    application = ["python", HERE / "zero_code.py", *ORDERS]
    run("opentelemetry-instrument", *application, EVALSHIFT_CAPTURE="1", EVALSHIFT_SUITE="support")
    run("evalshift-otel", "show", "conv-42")
    statuses = {candidate: run("evalshift-otel", "gate", "--to", candidate) for candidate in STATUSES}
    if statuses != STATUSES:
        sys.exit("A verdict was not the expected one.")
    print("\nOne model passed and one failed, as they should.")


if __name__ == "__main__":
    for name in [name for name in os.environ if name.startswith(("EVALSHIFT_", "OTEL_", "OPENAI_"))]:
        del os.environ[name]  # Your own bucket, collector and model server stay out of this.
    os.environ.update(OFFLINE, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    with fake_llm.serve(decide=stand_in) as url:
        os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="stand-in")
        main()
