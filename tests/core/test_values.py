import dataclasses
import datetime
import enum
import hashlib
import json
import uuid
from collections import namedtuple
from decimal import Decimal
from pathlib import PurePosixPath
from unittest.mock import Mock

import numpy
import pydantic
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from evalshift_otel import capture
from evalshift_otel._internal.jsonio import canonical_hash
from tests.support.captures import events


class Model(pydantic.BaseModel):
    when: datetime.date
    secret: pydantic.SecretStr


@dataclasses.dataclass
class Point:
    x: int


class Colour(enum.Enum):
    RED = "red"


class Hostile:
    def __repr__(self):
        raise RuntimeError


cycle = {"name": "loop"}
cycle["self"] = cycle
shared = [1]

VALUES = [
    (Model(when="2026-01-02", secret="x"), {"when": "2026-01-02", "secret": "SecretStr('**********')"}),
    (Point(1), {"x": 1}),
    (namedtuple("Pair", "a b")(1, 2), [1, 2]),
    ({"b", "a"}, ["a", "b"]),
    (b"text", "text"),
    (b"\xff\xfe", "<2 bytes>"),
    (Decimal("1.10"), "1.10"),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (datetime.datetime(2026, 1, 2, 3, 4), "2026-01-02T03:04:00"),
    (PurePosixPath("/a"), "/a"),
    (Colour.RED, "red"),
    (numpy.arange(2), [0, 1]),
    (numpy.float32(0.5), 0.5),
    (numpy.float64("inf"), "inf"),
    (float("nan"), "nan"),
    (2**70, 2**70),
    ({(1, 2): "a", 1: "b", "1": "c", Colour.RED: "d"}, {"[1,2]": "a", "1#2": "b", "1": "c", "red": "d"}),
    (cycle, {"name": "loop", "self": "<cycle>"}),
    ([shared, shared], [[1], [1]]),
    ("lone \ud800", "lone ?"),
    (Hostile(), "<Hostile>"),
]


def refuse(constant):
    raise AssertionError(f"{constant} is not standard JSON")


@pytest.mark.parametrize(("value", "expected"), VALUES, ids=range(len(VALUES)))
def test_any_value_becomes_standard_json(value, expected, captures):
    identity = capture.tool(name="identity")(lambda value: value)
    assert capture.agent(suite="s")(lambda value: identity(value))(value) is value
    [path] = captures.paths()
    call, result = events(json.loads(path.read_text(encoding="utf-8"), parse_constant=refuse))
    assert call["arguments"] == {"value": expected}
    assert result["result"] == expected


@pytest.mark.parametrize("value", [10**5000, Mock(), object, open], ids=range(4))
def test_a_value_with_no_json_form_becomes_text(value, captures):
    with capture.agent_session(suite="s"):
        capture.tool(name="t")(lambda: value)()
    assert isinstance(events(captures.one())[1]["result"], str)


LEAVES = st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e30, 1e30)


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
@example({"a": [{"b": 1e-05}], "\uffff": 1e16, "🙂": 2**70})
@example({"\uffff": "\x00\x1f\x7f\u2028\b\f/", "🙂": None})
def test_a_hash_is_of_json_as_the_standard_library_spells_it(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert canonical_hash(value) == hashlib.sha256(text.encode()).hexdigest()
