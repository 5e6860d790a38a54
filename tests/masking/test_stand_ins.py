"""What stand-ins look like, and which values share one."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalshift_otel import stand_in_redactor as mask

BODY = "aB3" * 12


@pytest.fixture(autouse=True)
def fixed_key(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_MASK_KEY", "a key for tests")


def digits(value):
    return re.sub(r"\D", "", str(value))


def passes_luhn(number):
    doubled = [int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits(number)))]
    return sum(n // 10 + n % 10 for n in doubled) % 10 == 0


def test_stand_ins_follow_from_the_key_alone_in_every_release():
    """Suites that users have promoted hold them."""
    values = ["ada@example.com", "4111 1111 1111 1111", "+1 415-555-0132", "123-45-6789", "sk-" + BODY]
    assert mask(values) == [
        "avudar@roluholu.example",
        "4133 1183 4930 1111",
        "+1 415-222-1324",
        "181-81-0843",
        "SECRET_908cd9bc649274af",
    ]


def test_addresses_at_one_domain_stay_at_one_domain():
    ada, bob, other = (address.split("@") for address in mask(["ada@a.org", "bob@a.org", "ada@b.org"]))
    assert ada[1] == bob[1] != other[1]
    assert ada[0] == other[0] != bob[0]
    assert ada[1].endswith(".example")


def test_a_domain_on_its_own_follows_its_addresses():
    address, rule, pattern, url = mask(
        ["ada@acme.com", "Only @acme.com, as Acme.com is ours.", r"^.+@acme\.com$", "https://acme.com/help"]
    )
    domain = address.partition("@")[2]
    assert rule == f"Only @{domain}, as {domain} is ours."
    assert re.search(pattern, address)
    assert url == f"https://{domain}/help"


def test_a_card_keeps_its_brand_its_last_four_digits_and_its_checksum():
    spaced, number, as_float = mask(["5555 5555 5555 4444", 5555555555554444, 5555555555554444.0])
    assert re.fullmatch(r"55\d\d \d{4} \d{4} 4444", spaced)
    assert (type(number), type(as_float)) == (int, float)
    assert int(digits(spaced)) == number == as_float != 5555555555554444
    assert passes_luhn(spaced)
    assert not passes_luhn(mask({"card": "5555555555554445"})["card"])


def test_an_iban_keeps_its_country_and_its_checksum():
    spaced, compact = mask(["GB82 WEST 1234 5698 7654 32", "gb82west12345698765432"])
    assert re.fullmatch(r"GB\d\d WEST( \d{4}){3} \d\d", spaced)
    assert compact == spaced.replace(" ", "").lower()
    assert "12345698" not in compact
    assert int("".join(str(int(c, 36)) for c in compact[4:] + compact[:4])) % 97 == 1


@pytest.mark.parametrize(
    "spellings",
    [
        ["+1 415-555-0132", "+14155550132", "(415) 555-0132", "4155550132", 14155550132, "555-0132"],
        ["+44 20 7946 0958", "020 7946 0958", "02079460958", "+44 (0)20 7946 0958"],
        ["123-45-6789", "123456789", 123456789, "123 45 6789"],
    ],
)
def test_one_number_gets_one_stand_in_and_each_spelling_keeps_its_shape(spellings):
    masked = mask(spellings)
    [ending] = {digits(value)[-7:] for value in masked}
    assert ending != digits(spellings[0])[-7:]
    assert re.sub(r"\d", "0", json.dumps(masked)) == re.sub(r"\d", "0", json.dumps(spellings))


def test_one_address_gets_one_stand_in_however_it_is_escaped():
    address = mask("jü@x.org")
    spellings = ["JÜ@X.org", "?to=j%C3%BC%40x.org", json.dumps({"to": "a\njü@x.org"}), r"jü\@x\.org"]
    assert mask(spellings) == [
        address,
        f"?to={address.replace('@', '%40')}",
        json.dumps({"to": f"a\n{address}"}),
        address.replace("@", r"\@").replace(".", r"\."),
    ]


@pytest.mark.parametrize(
    "password", ["hunter2", "correct horse", 'a"b\\c', "pässwörd!", "пароль", "4821", "x&y=z w"]
)
def test_a_password_known_by_one_label_is_masked_everywhere(password):
    said, arguments, text = mask([f"Try {password}, please", {"password": password}, json.dumps([password])])
    stand_in = arguments["password"]
    assert password not in stand_in
    assert (said, json.loads(text)) == (f"Try {stand_in}, please", [stand_in])


def test_a_weak_secret_changes_no_name_and_no_part_of_another_value():
    ordinary = {"tiger": 'tiger_login tigers {"tiger": true}', "total": "12.123 2024-123 A-123 1234"}
    assert mask([{"password": "tiger", "cvv": 123}, ordinary])[1] == ordinary


@pytest.mark.parametrize(
    "run",
    [
        ["DB_PASSWORD=test", {"command": "npm test"}],
        ["Make her an Admin", {"password": "Admin", "role": "Admin"}],
        [{"reset_password": "success"}, {"status": "success"}],
        ["postgres://postgres:postgres@db/shop"],
    ],
)
def test_an_everyday_password_stays_where_the_run_also_uses_the_word(run):
    assert mask(run) == run


def test_an_everyday_password_is_masked_where_the_run_has_no_other_use_for_the_word():
    run = ["My password is admin.", "DB_PASSWORD=admin", {"password": "admin"}]
    new = mask(run)[2]["password"]
    assert mask(run) == [f"My password is {new}.", f"DB_PASSWORD={new}", {"password": new}]
    assert new.startswith("SECRET_")


def test_a_number_in_json_text_stays_a_number():
    masked = json.loads(mask('{"pin": 4821, "password": 123456, "card": 4111111111111111}'))
    assert [len(str(value)) for value in masked.values() if type(value) is int] == [4, 6, 16]
    assert not {4821, 123456, 4111111111111111} & set(masked.values())


def test_different_values_stay_apart_even_when_there_are_too_few_of_their_shape():
    masked = [row["cvv"] for row in mask([{"cvv": n} for n in range(100, 700)])]
    assert len(set(masked)) == 600
    assert not set(masked) & set(range(100, 700))


def test_no_value_is_taken_for_a_stand_in_by_its_form():
    once = mask(["ada@x.org", {"password": "hunter2"}, "hunter2", "(415) 555-0132", "4155550132"])
    twice = mask(once)
    assert not [value for value in once if value in twice]
    assert twice[1]["password"] == twice[2]
    assert digits(twice[3]) == twice[4]


def test_what_was_shared_is_still_shared_and_the_original_is_unchanged():
    message = {"role": "user", "content": "ada@x.org"}
    first, second = mask([[message], [message, {}]])
    assert first[0] is second[0]
    assert message["content"] == "ada@x.org" != first[0]["content"]


NAMES = ["password", "api_key", "pin", "phone", "cookie", "Authorization"]
PIECES = [*NAMES, *"\"'\\\n :=,&[{@é", "Bearer ", "%22", "://", "a@b.org", "hunter2", "4821", "1.5"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
VALUES = st.recursive(
    TEXTS | st.sampled_from([4821, 4111111111111111, 1.5, None]),
    lambda inner: st.dictionaries(st.sampled_from(NAMES) | TEXTS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@settings(max_examples=200)
@given(VALUES)
def test_json_text_stays_valid(value):
    assert type(json.loads(mask([value, json.dumps(value)])[1])) is type(value)
