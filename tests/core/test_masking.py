import dataclasses
import json

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel import capture, configure, default_redactor, record_model_call, stats
from tests.support.captures import events
from tests.support.recording import ask, run

KEY, EMAIL = "[REDACTED_KEY]", "[REDACTED_EMAIL]"
BODY = "aB3" * 12

# Put together here, so that no scanner takes this file for a leak.
KEYS = [
    *[
        prefix + BODY
        for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "ghp_", "gho_", "github_pat_", "AIza")
    ],
    *[prefix + BODY for prefix in ("xoxb-12-", "xoxp-12-", "xapp-1-", "ya29.", "GOCSPX-")],
    *[prefix + BODY for prefix in ("sk_live_", "rk_live_", "sk_test_", "whsec_")],
    "AKIA" + "A1" * 8,
    "ASIA" + "A1" * 8,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    *[
        f"-----BEGIN {kind}PRIVATE KEY-----\n{BODY}\n{BODY}==\n-----END {kind}PRIVATE KEY-----"
        for kind in ("", "RSA ", "OPENSSH ")
    ],
]
EMAILS = [
    "ada@example.com",
    "a.b+c@mail.example.co.uk",
    "o'brien@example.ie",
    "jürgen@bücher.de",
    "иван@пример.рф",
    "用户@例子.中国",
]


@pytest.mark.parametrize(
    ("secret", "mask"), [*((key, KEY) for key in KEYS), *((email, EMAIL) for email in EMAILS)]
)
@pytest.mark.parametrize("around", ["{}", "Use {}.", "x={}&y", "('{}')", "one\n{}\ntwo"])
def test_a_secret_is_masked_and_its_surroundings_are_not(secret, mask, around):
    assert default_redactor(around.format(secret)) == around.format(mask)
    assert json.loads(
        default_redactor(json.dumps(around.format(secret), ensure_ascii=False))
    ) == around.format(mask)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Bearer abc.def-123", f"Authorization: Bearer {KEY}"),
        ("authorization: bearer secret", f"authorization: bearer {KEY}"),
        (f"\x1b[1;32msk-{BODY}\x1b[0m key%3dghp_{BODY}", f"\x1b[1;32m{KEY}\x1b[0m key%3d{KEY}"),
        ("Bearer 12|abcdef, Bearer id:secret, Bearer%20abc123", f"Bearer {KEY}, Bearer {KEY}, Bearer {KEY}"),
        ("postgres://app:Zx9/k'2+Q@db:5432/x", f"postgres://app:{KEY}@db:5432/x"),
        (r"postgres:\/\/app:secret@db", rf"postgres:\/\/app:{KEY}@db"),
        ("Send Bearer abc123.", f"Send Bearer {KEY}."),
        ("postgres://app:p@ss#1@db.example.com/x", f"postgres://app:{KEY}@db.example.com/x"),
        ("redis://:hunter2@localhost:6379", f"redis://:{KEY}@localhost:6379"),
        ("http://h:80?to=ada@example.com", f"http://h:80?to={EMAIL}"),
        ("/u?to=ada%40example.com&x", f"/u?to={EMAIL}&x"),
        ("请联系ada@example.com谢谢", f"请联系{EMAIL}谢谢"),
        (json.dumps("Grüße\njürgen@bücher.de"), json.dumps(f"Grüße\n{EMAIL}")),
        (json.dumps("an иван@пример.рф"), json.dumps(f"an {EMAIL}")),
        (json.dumps("an 用户@例子.中国"), json.dumps(f"an {EMAIL}")),
        (f"-----BEGIN PRIVATE KEY-----\n{BODY}\n{BODY} was cut", f"{KEY} was cut"),
    ],
)
def test_secrets_are_found_in_headers_urls_and_escaped_text(text, expected):
    assert default_redactor(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "the bearer of bad news, Bearer bonds, a bearer token",
        "risk-assessment-framework-for-teams and task-0123456789abcdef",
        "call_9f8e7d6c5b4a39281706f5e4 550e8400-e29b-41d4-a716-446655440000",
        json.dumps("import app\n@app.route('/')"),
        "+@pytest.fixture, x@self.weight, git@github.com:org/repo, http://[::1]:80/a@b",
        "react@18.2.0, logo@2x.png, @mention, user@localhost, 5@3.50",
        "https://example.com:8443/a?b=c ASIAPACIFICREGIONALS high_throughput_0123456789abcdefghij",
        "-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----",
    ],
)
def test_ordinary_prose_and_ids_are_left_alone(text):
    assert default_redactor(text) == text


@pytest.mark.parametrize(
    "unit",
    [
        "0f",
        "aZ-_",
        "a.",
        "a@",
        "@a.",
        "eyJ-",
        "eyJaaaa.",
        "sk-",
        "Bearer ",
        "Bearer .",
        "://a:",
        "://",
        "%40a",
        "-----BEGIN PRIVATE KEY",
        "\\u0040",
        "sk_test_a",
    ],
)
def test_a_megabyte_of_near_misses_is_masked(unit):
    """Quadratic work would take hours here. `make bench` has the times."""
    assert default_redactor(unit * (2**20 // len(unit)) + " ada@example.com").endswith(EMAIL)


def test_containers_are_copied_and_keys_stay_apart():
    marker = object()
    given = {"ada@example.com": ("bob@example.com", marker), "bob@example.com": [1], EMAIL: 2}
    result = default_redactor(given)
    assert list(result.values()) == [(EMAIL, marker), [1], 2]
    assert all(key.startswith(EMAIL) for key in result)
    assert "ada@example.com" in given


@given(st.text(), st.sampled_from(KEYS + EMAILS), st.text())
def test_a_secret_between_spaces_never_survives(before, secret, after):
    assert secret not in default_redactor(f"{before} {secret} {after}")


def test_an_email_is_in_no_byte_written_wherever_it_hides(captures):
    email = "ada@example.com"

    @dataclasses.dataclass
    class Customer:
        email: str

    class Order(pydantic.BaseModel):
        email: str

    @capture.tool
    def lookup(value, key="sk-" + BODY):
        if value is None:
            raise LookupError(email)
        return {email: json.dumps([email]), "bytes": email.encode(), "error": ValueError(email)}

    with pytest.raises(LookupError), capture.agent_session(suite="s", agent_input=email, tools=[lookup]):
        record_model_call(
            model_id="m",
            input=email,
            output=email,
            requested_tool_calls=[{"name": "lookup", "arguments": {"value": email}}],
        )
        lookup([Customer(email), Order(email=email)])
        lookup(None)
    assert len(events(captures.one())) == 6
    assert email.encode() not in captures.every_byte()
    assert BODY.encode() not in captures.every_byte()


def test_a_runs_redactor_beats_the_configured_one_which_beats_the_variable(captures, monkeypatch):
    monkeypatch.setenv("EVALSHIFT_REDACT", "off")
    run("1 ada@example.com")
    configure(redact=lambda value: "custom" if isinstance(value, list) else value)
    run("2 ada@example.com")
    run("3 ada@example.com", redact=True)
    inputs = [events(written)[0]["input"] for written in captures.all()]
    assert inputs == [
        [{"role": "user", "content": "1 ada@example.com"}],
        "custom",
        [{"role": "user", "content": f"3 {EMAIL}"}],
    ]


def quoting(value):
    raise ValueError(f"cannot mask {value}")


@pytest.mark.parametrize("redactor", [quoting, lambda value: "no longer an object"])
def test_a_redactor_that_fails_writes_nothing_and_is_not_quoted(redactor, captures, caplog):
    caplog.set_level("DEBUG")
    with capture.agent_session(suite="s", redact=redactor):
        ask("MARKER", requested_tool_calls=[{"name": "t"}])
    assert not captures.base.exists()
    assert stats()["lost"] == {"redactor_failed": 1}
    assert "MARKER" not in caplog.text
