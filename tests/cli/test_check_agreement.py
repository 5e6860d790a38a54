"""`check` against the real `capture sync --rounds all`, on generated and damaged captures.

Choices are drawn from small pools, so that duplicates and near-duplicates are common.
"""

import copy
import random
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from evalshift_otel.model.toolsets import NO_TOOLS, Toolset
from tests.cli.tools import (
    BASE,
    OTHER_TOOLS,
    TOOLS,
    assert_sync_agrees,
    envelope,
    found,
    model_call,
    save,
    tool,
)

LOST_TOOLS = Toolset.of([{"name": "lost", "description": "", "input_schema": {}}])
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2.0,
    float("nan"),
    "",
    "3",
    "x",
    "2026-05-01T12:00:00",
    [],
    [1],
    [{}],
    {},
    {"a": 1},
]
CONFIGS = [
    None,
    "captures: {max_age: 14d}",
    "captures: {max_age: 24h, max_cases: 5}\ndefaults: {source_model: openai/GPT-a}",
    "captures: {max_cases: 200, rounds: all}\ndefaults: {source_model: gpt-b}",
    "defaults: {source_model: gpt-b}",
]


def messages(rng):
    """One of a few dialogues, in one of many spellings."""
    pick = rng.choice

    def text(words):
        part = {"type": pick(["text", "input_text", "output_text"]), "text": words}
        return pick([words, words, [part], part, [words], [{"type": "thinking"}, part]])

    call_id = pick(["c1", "c1", None])
    arguments = pick([{"id": 7}, '{"id": 7}', "not json"])
    function = {"name": "look", "arguments": arguments}
    request = [
        {"role": "assistant", "content": None, "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "ai", "tool_calls": [{"id": call_id, **function}]},
        {
            "role": "model",
            "content": [{"type": "tool_use", "id": call_id, "name": "look", "input": arguments}],
        },
        {"type": "function_call", "call_id": call_id, **function},
    ]
    result = [
        {"role": "tool", "tool_call_id": pick(["c1", None]), "content": text("found")},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text("found")}],
        },
        {"type": "function_call_output", "call_id": call_id, "output": text("found")},
    ]
    strays = [
        {"type": "reasoning"},
        {"type": "item_reference"},
        {"role": "critic", "content": "Hm"},
        {"role": "system", "content": "Be brief"},
        {"role": "assistant", "refusal": "Hi"},
        {"role": "user", "content": [{"type": "image_url"}]},
        {"role": "user", "parts": [{"type": "text", "content": "a"}]},
    ]
    earlier = [{"role": "user", "content": text("a")}, {"role": "assistant", "content": text("Hi")}]
    dialogue = [
        *pick([[], [{"role": pick(["system", "developer"]), "content": text("Be brief")}]]),
        *pick([[], earlier, [pick(request), pick(result)]]),
        {"role": pick(["user", "human"]), "content": text(pick("ab"))},
    ]
    if rng.random() < 0.25:
        dialogue.insert(rng.randint(0, len(dialogue)), pick(strays))
    return dialogue


def events(rng):
    pick = rng.choice
    prompt = (
        messages(rng) if rng.random() < 0.6 else pick(["a", "a", "b", {"input": "a"}, {"q": 1}, None, []])
    )
    tools = pick([TOOLS] * 12 + [NO_TOOLS, NO_TOOLS, LOST_TOOLS, None])
    model = pick(["gpt-a", "gpt-a", "gpt-a-2026-01-02", "gpt-b"])
    made = []
    for _ in range(pick([0, 0, 1, 2])):
        request = (pick(["look", "pay"]), pick(["c1", "c2", None]))
        made.append(model_call(prompt, "", pick([[request], [request], None]), tools, model_id=model))
        made += pick([tool(*request), tool(*request), tool(), tool(*request)[:1], []])
    last_tools = pick([tools] * 8 + [OTHER_TOOLS, None])
    made.append(
        model_call(prompt, pick(["Hi", "Hi", "", None]), pick([[], None]), last_tools, model_id=model)
    )
    extras = [
        {"type": "final_output", "text": pick(["Hi", "Bye"])},
        {"type": "error", "message": "No", "category": pick(["ValueError", "IncompleteCapture"])},
        {"type": "retrieval", "source": "wiki", "query": "q", "documents": [{"id": 1}]},
        {"type": "guardrail", "name": "pii", "verdict": "pass"},
    ]
    return pick([made] * 20 + [[], tool()]) + rng.sample(extras, pick([0, 0, 0, 1]))


def places(value):
    """Every container and key within `value`."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def damage(rng, capture):
    # Files are matched to cases by these two, so they may only be made invalid.
    container, key = rng.choice(list(places(capture)))
    named = container is capture and key in ("capture_id", "suite")
    action = rng.random()
    if action < 0.25:
        del container[key]
    elif action < 0.35 and isinstance(container, dict):
        container["surprise"] = 1
    else:
        container[key] = rng.choice([None, "", 3] if named else copy.deepcopy(ODD))


def generate(rng, count, suites):
    for _ in range(count):
        name, suite = f"cap_{rng.getrandbits(128):032x}", f"suite{rng.randrange(suites)}"
        age = timedelta(days=rng.choice([0, 0, 0, 2, 30]), seconds=rng.randrange(3))
        capture = envelope(
            name,
            copy.deepcopy(events(rng)),
            suite,
            schema_version=rng.choice(["2.1.0"] * 30 + ["2.0.0", "2.7.0", "1.1.0", "3.0.0"]),
            created_at=(datetime.now(timezone.utc).replace(microsecond=0) - age).isoformat(),
            conversation_id=rng.choice([None, "c1", "c2"]),
            turn_index=rng.choice([None, None, 0, 1, 2]),
        )
        if rng.random() < 0.1:
            rng.shuffle(capture["trace"]["events"])
        if rng.random() < 0.4:
            damage(rng, capture)
        folder = rng.choice([""] * 20 + [f"conv_{'0' * 16}"] * 20 + ["old"])
        path = save(capture, BASE / "captures" / suite / folder / f"{name}.json")
        if rng.random() < 0.02:
            path.write_bytes(rng.choice([b"", path.read_bytes()[:50], b"\xef\xbb\xbf" + path.read_bytes()]))


@pytest.mark.parametrize("seed", range(len(CONFIGS)))
def test_check_names_the_captures_that_sync_promotes_at_first_and_again_later(seed):
    rng = random.Random(seed)
    if config := CONFIGS[seed % len(CONFIGS)]:
        prompts = "prompts: [{id: replay, detection: manual, content: '{input}', variables: [input]}]"
        Path("evalshift.yaml").write_text(f"version: 1\n{prompts}\n{config}\n")
    generate(rng, 300, suites=3)
    first = assert_sync_agrees()
    assert sum(suite["to_promote"] for suite in first["suites"]) >= 15
    assert {"same_prompt", "unreadable_file", "non_text", "tools_not_offered"} <= found(first).keys()

    for path in sorted(BASE.glob("captures/**/*.json")):
        if rng.random() < 0.3:
            path.unlink()
    if config and seed % 2 == 0:  # Some of the cases go stale.
        Path("evalshift.yaml").write_text(Path("evalshift.yaml").read_text().replace("GPT-a", "gpt-b"))
    generate(rng, 150, suites=3)
    assert sum(suite["promoted_before"] for suite in assert_sync_agrees()["suites"]) >= 5
