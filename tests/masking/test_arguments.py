"""After masking, a case expects only arguments that a model can still read from its prompt."""

import pytest

from evalshift_otel import capture, configure, default_redactor, record_model_call, stand_in_redactor, stats
from tests.support.captures import gap, rounds, shortened

FIND = {"name": "find", "input_schema": {"type": "object"}}


@pytest.mark.parametrize(
    ("sentence", "value"),
    [
        ("send it to {}.Thanks", "new@corp.com"),
        ("send it to {}.thanks", "new@corp.com"),
        ("send it to {}.Merci", "new@corp.fr"),
        ("send it to {}.", "new@corp.com.au"),
        ("send it to {}.", "new@mail.de.corp.tech"),
        ("Send to _{}_", "ada@acme.com"),
        ("my mail is...{}", "ada@acme.com"),
        ("l'adresse d'{}", "ada@acme.com"),
        ("ask {}", "sean.o'brien@acme.com"),
        ("call {} 10 minutes before", "+49 170 1234560"),
        ("call {} 10 minutes before", "+86 138 1234 5678"),
        ("text {}. 3 items are missing", "+353 87 123 4567"),
        ("call {} (24 hours)", "+86 138 1234 5678"),
        ("pay {} today", "DE89-3704-0044-0532-0130-00"),
        ("pay {} today", "DE 89 3704 0044 0532 0130 00"),
        ("call me at {} today", "41 5555 0132"),
    ],
)
def test_a_value_has_the_same_bounds_in_a_sentence_as_in_a_field(sentence, value):
    prompt, arguments = stand_in_redactor([sentence.format(value), {"to": value}])
    assert arguments["to"] != value
    assert prompt == sentence.format(arguments["to"])


@pytest.mark.parametrize(
    "after", [" 10 minutes before", ". 3 items are missing", " (24 hours)", " 2.", " 10115, Berlin"]
)
def test_a_number_after_a_phone_number_stays(after):
    assert stand_in_redactor(f"+49 170 1234560{after}").endswith(after)


@pytest.mark.parametrize(
    "after", [" 10:30 tomorrow", " 24/7", " 9-5", " 9-17.", " 2027-01-05", " 12/01/2027"]
)
@pytest.mark.parametrize(
    "number",
    ["+49 151 12345678", "+86 138 1234 5678", "030 1234567", "07911 123456", "415 555 2671", "912345678"],
)
def test_a_time_or_a_date_after_a_phone_number_stays(number, after):
    assert default_redactor(f"Call me on {number}{after}") == f"Call me on [REDACTED_PHONE]{after}"


@pytest.mark.parametrize("number", ["+380 671 234 10-12", "+49 151 23456 67-89", "+7 495 123 10-12"])
def test_a_phone_numbers_own_last_groups_are_not_taken_for_hours(number):
    assert default_redactor(f"On {number}.") == "On [REDACTED_PHONE]."


@pytest.mark.parametrize("address", ["john..doe@acme.com", "ada..@docomo.ne.jp", "ada...@acme.com"])
def test_a_name_with_dots_in_a_row_is_masked_whole(address):
    assert default_redactor(f"ask {address}") == "ask [REDACTED_EMAIL]"


def test_a_domain_is_renamed_in_urls_only_if_it_also_stands_alone():
    prompt, url = stand_in_redactor(["I'm bob@acme.com. Is acme.com up?", "https://www.acme.com/status"])
    assert url == f"https://www.{prompt.split()[3]}/status" and "acme" not in url
    assert stand_in_redactor(["I'm bob@acme.com", "https://acme.com/status"])[1] == "https://acme.com/status"


def test_an_amount_that_equals_a_pin_is_renamed_with_its_cents():
    prompt, arguments = stand_in_redactor(["Pay $250.00, cvv 250", {"amount": 250}])
    assert prompt.startswith(f"Pay ${arguments['amount']}.00")


def record(question, *steps, tools=(FIND,)):
    """Each step is the arguments of a call to `find`, and its result."""
    messages = [{"role": "user", "content": question}]
    with capture.agent_session(suite="s", tools=list(tools)):
        for arguments, result in steps:
            requested = [{"name": "find", "arguments": arguments}]
            record_model_call(model_id="m", input=messages, output="", requested_tool_calls=requested)
            capture.tool(name="find")(lambda result=result, **_: result)(**arguments)
            messages = [*messages, {"role": "tool", "content": result}]
        record_model_call(model_id="m", input=messages, output="Found.", requested_tool_calls=[])


@pytest.mark.parametrize(
    ("question", "argument"),
    [
        ("I am ada@acme.com", "Acme"),
        ("I am x7k2q9@acme.com", "x7k2q9"),
        ("Mail Priya Nair at Blue Fox", "priya.nair@bluefox.com"),
        ("Find Priya Nair at Blue Fox", "SELECT * FROM users WHERE email = 'priya.nair@bluefox.com'"),
        ("I am ada@acme.com", "bob@acme.com"),
        ("It is four one five, five five five, zero one three two", "+1 415-555-0132"),
        ("My name is Charlotte. What is the weather in Charlotte?", "Charlotte"),
        ("Call +49 30 123456 78 today", "+493012345678"),
        ("My SSN is 123-45-6789", "6789"),
        ("My number is +14155551132", 1132),
    ],
)
def test_a_part_of_a_masked_value_gives_no_case(captures, question, argument):
    record(question, ({"who": argument}, "ok"))
    assert gap(captures.one()) == "argument_masked"
    assert stats()["incomplete"] == {"argument_masked": 1}


@pytest.mark.parametrize(
    ("question", "argument"),
    [
        ("I am Ada, ada@acme.com", "Ada"),
        ("I am ada@acme.com", "ada@acme.com"),
        ("I am ada@acme.com", "acme.com"),
        ("I am ada@acme.com", "Ada"),
        ("I am ada.lovelace@acme.com", "Ada Lovelace"),
        ("see-ada@acme.com", "ada@acme.com"),
        ("I am ada@acme.com. Ask Bob", "bob@acme.com"),
        ("Mail Priya Nair at bluefox.com", "pnair@bluefox.com"),
        ("My name is Mia Li", "mia_li_3668"),
        ("I was born on April 5th, 1990", "1990-04-05"),
        ("passwords: mellon,radiance", "radiance"),
        ("I am ada@acme.com. The report is ready", "Ada, the report is ready"),
        ("My card is 4242424242424242", "4242"),
        ("My card is 4242424242424242", "4242 4242 4242 4242"),
        ("Call +1 415-555-0132", "+14155550132"),
        ("Ask billing@acme.com", "billing"),
    ],
)
def test_what_a_model_can_still_read_stays_a_case(captures, question, argument):
    record(question, ({"who": argument}, "ok"), tools=[{**FIND, "description": "In sales or billing."}])
    assert (gap(captures.one()), shortened(captures.one())) == (None, None)


def test_a_later_round_ends_the_case(captures):
    record("Who bought A-17?", ({"order": "A-17"}, "It was ada@acme.com"), ({"who": "acme"}, "ok"))
    assert shortened(captures.one()) == "argument_masked"
    assert [rounds(case) for case in captures.cases()] == [[[("find", {"order": "A-17"})]]]


def test_nothing_is_refused_with_masking_off(captures):
    configure(redact=False)
    record("I am ada@acme.com", ({"who": "Ada"}, "ok"))
    [case] = captures.cases()
    assert rounds(case)[0] == [("find", {"who": "Ada"})]


def test_a_birthday_that_the_prompt_spells_out_gives_no_case(captures):
    record("I was born on the fifth of April, in 1990", ({"dob": "1990-04-05"}, "ok"))
    assert gap(captures.one()) == "argument_masked"


@pytest.mark.parametrize(("argument", "reason"), [("Acme", "argument_masked"), ("Ada", None)])
def test_the_same_holds_under_a_redactor_of_ones_own(captures, argument, reason):
    configure(redact=lambda value: stand_in_redactor(value))
    record("I am ada@acme.com", ({"who": argument}, "ok"))
    assert gap(captures.one()) == reason


@pytest.mark.parametrize(
    ("question", "address", "reason"),
    [
        ("Remind Rob", "robert@acme.com", "argument_masked"),
        ("remind priya nair", "pnair@acme.com", "argument_masked"),
        ("Remind Priya Nair", "pnair@acme.com", None),
        ("Remind Robert, as Rob asked", "robert@acme.com", None),
        ("Remind the first of them", "theresa@acme.com", None),
    ],
)
def test_a_choice_among_addresses_is_a_case_only_while_the_prompt_points_to_it(
    captures, question, address, reason
):
    record(question, ({}, f"{address}, tom@acme.com"), ({"to": address}, "ok"))
    assert shortened(captures.one()) == reason
