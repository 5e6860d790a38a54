"""Masking as it shows in captures, toolsets and spans."""

import dataclasses
import datetime
import hashlib
import json

import jsonschema
import pydantic
import pytest
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from evalshift_otel import MemorySink, capture, configure, load_envelope, record_model_call
from evalshift_otel._internal.jsonio import canonical_hash
from evalshift_otel.model.conversations import draw_of
from evalshift_otel.model.toolsets import read_toolset
from tests.otlp.support import import_, save
from tests.support.captures import Captures, events
from tests.support.hosts import Host
from tests.support.recording import ask, run

BODY = "aB3" * 12
EMAIL = "ada@example.com"
SEND = {
    "name": "send",
    "description": f"Mails through smtp://app:hunter2x@mail.test with the key sk-{BODY}.",
    "input_schema": {
        "type": "object",
        "properties": {
            "to": {"enum": [EMAIL, "Ada@example.com", "bob@example.com"]},
            "password": {"type": "string", "default": "swordfish"},
            "pin": {"type": "integer", "maximum": 9999},
            "default": {"type": "boolean"},
        },
        "required": ["to", "password"],
        "additionalProperties": False,
    },
}


def send():
    arguments = {"to": EMAIL, "password": "password", "pin": 9999, "default": True}
    settings = {"max_tokens": 9999, "response_format": {"json_schema": {"schema": {"const": EMAIL}}}}
    with capture.agent_session(suite="s"):
        requested = [{"name": "send", "arguments": arguments}]
        ask("Mail her", tools=[SEND], requested_tool_calls=requested, generation_config=settings)


def test_an_email_is_in_no_byte_written_wherever_it_hides(captures):
    @dataclasses.dataclass
    class Customer:
        email: str

    class Order(pydantic.BaseModel):
        email: str

    @capture.tool
    def lookup(value, key="sk-" + BODY):
        if value is None:
            raise LookupError(EMAIL)
        return {EMAIL: json.dumps([EMAIL]), "bytes": EMAIL.encode(), "error": ValueError(EMAIL)}

    with pytest.raises(LookupError), capture.agent_session(suite="s", agent_input=EMAIL, tools=[lookup]):
        requested = [{"name": "lookup", "arguments": {"value": EMAIL}}]
        record_model_call(model_id="m", input=EMAIL, output=EMAIL, requested_tool_calls=requested)
        lookup([Customer(EMAIL), Order(email=EMAIL)])
        lookup(None)
    assert len(events(captures.one())) == 6
    assert EMAIL.encode() not in captures.every_byte()
    assert BODY.encode() not in captures.every_byte()


def test_a_field_with_repr_false_is_a_secret(captures):
    @dataclasses.dataclass
    class Login:
        name: str
        answer: str = dataclasses.field(repr=False)

    class Account(pydantic.BaseModel):
        number: int = pydantic.Field(repr=False)

    class Customer(pydantic.BaseModel):
        accounts: list[Account]

    with capture.agent_session(suite="s"):
        ask("It is Rosebud")
        capture.tool(lambda: [Login("ada", "Rosebud"), Customer(accounts=[Account(number=73519024)])])()
    login, customer = events(captures.one(), "tool_result")[0]["result"]
    assert (login["name"], type(customer["accounts"][0]["number"])) == ("ada", int)
    assert b"Rosebud" not in captures.every_byte()
    assert b"73519024" not in captures.every_byte()


def test_a_collection_or_an_object_with_repr_false_hides_what_may_be_a_secret(captures):
    @dataclasses.dataclass
    class Account:
        born: datetime.date = dataclasses.field(repr=False)
        details: dict = dataclasses.field(repr=False)

    ordinary = {"notes": ["Paid on 3 May", "2024-05-03", "shipped"], "total": 1250, "vector": [0.25]}
    account = Account(datetime.date(1815, 12, 10), {"codes": ["zz81-aa", 73519024], **ordinary})
    account.details["owner"] = account
    with capture.agent_session(suite="s"):
        ask("Is zz81-aa mine?")
        capture.tool(lambda: account)()
    details = events(captures.one(), "tool_result")[0]["result"]["details"]
    assert details == {"codes": details["codes"], **ordinary, "owner": "<cycle>"}
    assert not [text for text in (b"1815-12", b"zz81-aa", b"73519024") if text in captures.every_byte()]


def test_an_everyday_password_renames_no_choice_of_a_tool(captures):
    tools = [{"name": "query", "input_schema": {"properties": {"engine": {"enum": ["postgres", "mysql"]}}}}]
    with capture.agent_session(suite="s"):
        ask("DB_PASSWORD=postgres", tools=tools)
    assert events(captures.one())[0]["toolset_ref"] == read_toolset(tools).ref


def test_definitions_and_settings_get_the_stand_ins_of_the_arguments_and_stay_schemas(captures):
    send()
    [call] = events(captures.one(), "model_call")
    [sidecar] = (captures.base / "toolsets").glob("*.json")
    [tool] = json.loads(sidecar.read_bytes())["tools"]
    arguments, schema = call["requested_tool_calls"][0]["arguments"], tool["input_schema"]
    jsonschema.validate(arguments, schema)
    assert list(schema["properties"]) == list(SEND["input_schema"]["properties"])
    assert (len(schema["properties"]["to"]["enum"]), schema["properties"]["pin"]["maximum"]) == (2, 9999)
    assert call["toolset_ref"] == f"sha256:{canonical_hash([tool])}" == f"sha256:{sidecar.stem}"
    assert call["metadata"]["generation_config"] == {
        "max_tokens": 9999,
        "response_format": {"json_schema": {"schema": {"const": arguments["to"]}}},
    }
    for secret in (EMAIL, "hunter2x", BODY, "swordfish", read_toolset([SEND]).ref[7:]):
        assert secret.encode() not in captures.every_byte()


def test_a_value_that_only_the_run_gives_away_is_masked_in_its_tools_too(captures):
    tools = [{"name": "dial", "input_schema": {"properties": {"line": {"enum": ["4155550132"]}}}}]
    with capture.agent_session(suite="s"):
        ask("Ring (415) 555-0132", tools=tools)
    assert b"5550132" not in captures.every_byte()


def test_no_hash_on_disk_or_on_a_span_confirms_a_guess(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    host = Host()
    run(f"Mail {EMAIL}", suite="alone")
    with capture.conversation(EMAIL):
        run("Hello", suite="talk")
        run("Bye", suite="talk")
    send()
    written = captures.every_byte().decode() + host.exported_text()
    for guess in (
        EMAIL,
        canonical_hash(f"Mail {EMAIL}"),
        canonical_hash({"agent_input": "Hello", "conversation_id": EMAIL, "turn_index": None}),
        hashlib.sha256(EMAIL.encode()).hexdigest()[:16],
        str(draw_of(EMAIL)),
        read_toolset([SEND]).ref,
    ):
        assert guess not in written
    assert written.count((captures.base / "keys" / "mask.key").read_text().strip()) == 1
    assert events(captures.one("s"))[0]["toolset_ref"] in host.exported_text()


def test_turns_of_a_conversation_with_a_masked_id_stay_together_and_apart_from_others(captures):
    for conversation, question in ((EMAIL, "1"), (EMAIL, "2"), ("bob@example.com", "3")):
        run(question, conversation_id=conversation)
    first, second, other = (path.parent.name for path in captures.paths())
    assert first == second != other
    assert load_envelope(captures.paths()[0].read_bytes()).conversation_folder == first


def test_what_an_earlier_span_gave_away_is_masked_on_later_ones(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    host = Host()
    with capture.agent_session(suite="s"):
        capture.tool(lambda: {"password": "hunter2"})()
        ask("What is it?", "Try hunter2.")
    assert "Try SECRET_" in host.exported_text()
    assert "hunter2" not in host.exported_text()


def test_exported_spans_that_are_imported_under_another_key_keep_their_equalities(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_EXPORT_CONTENT", "1")
    host = Host()
    arguments = {"to": EMAIL, "phone": "4155550132", "password": "hunter2", "card": 4111111111111111}
    with capture.agent_session(suite="s"):
        ask(
            " ".join(map(str, arguments.values())),
            requested_tool_calls=[{"name": "t", "arguments": arguments}],
        )
    import_(save([MessageToDict(encode_spans(host.spans()))]), EVALSHIFT_DIR="imported")
    [call] = events(Captures("imported").one(), "model_call")
    masked = list(call["requested_tool_calls"][0]["arguments"].values())
    assert call["input"][0]["content"].split() == list(map(str, masked))
    assert not set(masked) & set(arguments.values())


def _with_check_digit(start):
    total = sum(n // 10 + n % 10 for n in (int(d) * (2 - i % 2) for i, d in enumerate(reversed(start))))
    return f"{start}{-total % 10}"


def _pattern(pattern):
    return st.from_regex(pattern, fullmatch=True)


# Each is a field's name, a value, and a piece of the value that must not be written.
PLANTED = st.one_of(
    _pattern(r"zq[ab]{4}@[ab]\.org").map(lambda email: ("to", email, email)),
    _pattern(r"41[0-9]{13}").map(_with_check_digit).map(lambda card: ("card", int(card), card)),
    _pattern(r"\+1 [23]15 [2-9][0-9]{6}").map(lambda phone: ("line", phone, phone[3:])),
    _pattern(r"12[34]-45-[1-9][0-9]{3}").map(lambda ssn: ("id", ssn, ssn)),
    _pattern(r"[ab]{2}").map(lambda end: ("note", f"hf_{BODY}{end}", BODY)),
    _pattern(r"Zq[ab\"&é!]{3}7").map(lambda password: ("password", password, password)),
)


@given(st.lists(PLANTED, min_size=1, max_size=6), st.lists(st.sampled_from(["A-17", 4096, "2024-01-15"])))
def test_masking_changes_no_equality_and_leaves_no_planted_value(planted, ordinary):
    sink = MemorySink()
    configure(sink=sink, dedup=False)
    fields = [{name: value} for name, value, _ in planted] + [{"other": value} for value in ordinary]
    values = [value for field in fields for value in field.values()]
    tools = [{"name": "t", "input_schema": {"properties": {"v": {"default": values}}}}]
    with capture.agent_session(suite="s", agent_input=values):
        requested = [{"name": "t", "arguments": field} for field in fields]
        ask(" | ".join(map(str, values)), json.dumps(values), tools=tools, requested_tool_calls=requested)

    [envelope] = sink.captures
    call, [toolset] = envelope.trace.events[0], envelope.toolsets
    masked = [value for request in call.requested_tool_calls for value in request["arguments"].values()]
    assert [[a == b for a in masked] for b in masked] == [[a == b for a in values] for b in values]
    assert (list(map(type, masked)), masked[len(planted) :]) == (list(map(type, values)), ordinary)
    assert call.input[0]["content"] == " | ".join(map(str, masked))
    assert json.loads(call.output) == masked == toolset.tools[0]["input_schema"]["properties"]["v"]["default"]
    written = (envelope.to_json() + toolset.to_json()).decode()
    assert not [piece for _, _, piece in planted if json.dumps(piece, ensure_ascii=False)[1:-1] in written]
