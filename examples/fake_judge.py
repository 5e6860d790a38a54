"""A stand-in for the model that judges prose. To it, the facts of a text are its figures and its denials."""

import json
import re

from fake_llm import Reply

OUTPUTS = re.compile(r'Output A:\n"""\n(.*)\n"""\n\nOutput B:\n"""\n(.*)\n"""', re.DOTALL)


def is_asked(request):
    return "You are an impartial judge" in str(request["messages"][0]["content"])[:80]


def facts(output):
    text = output.rpartition("Text to compare")[2]
    return sorted(re.findall(r"\d+|\bnot\b", text))


def decide(request):
    content = request["messages"][0]["content"]
    one, other = OUTPUTS.search(content if isinstance(content, str) else content[0]["text"]).groups()
    return Reply(json.dumps({"winner": "tie" if facts(one) == facts(other) else "A"}), (), 200, 8)
