"""People are masked wherever a label shows them, and who is who survives."""

import datetime
import json
import random
import re

import pytest

from evalshift_otel import capture, record_model_call
from evalshift_otel import stand_in_redactor as mask
from evalshift_otel.model.toolsets import read_toolset
from evalshift_otel_exporters.masking.finders.people import DATE, dates_in
from evalshift_otel_exporters.masking.names import fold
from tests.support import processes
from tests.support.captures import events, gap
from tests.support.recording import ask, run

CUSTOMER = {
    "name": {"first_name": "Mia", "last_name": "Li"},
    "address": {"address1": "975 Sunset Drive", "city": "Austin", "province": "TX", "zip": "78750"},
    "email": "mia.li3818@example.com",
    "dob": "1990-04-05",
}
PRIVATE = re.compile(r"(?<![a-z])(?:mia|li|sunset|975|78750|1990-04-05)(?![a-z0-9])", re.IGNORECASE)


@pytest.fixture(autouse=True)
def fixed_key(monkeypatch):
    monkeypatch.setenv("EVALSHIFT_MASK_KEY", "a key for tests")


def name(real):
    return mask({"first_name": real})["first_name"]


def renamed(marked):
    """The text without its marks, and the same with a stand-in for each marked word."""
    return re.sub("[«»]", "", marked), re.sub("«(.*?)»", lambda word: name(word[1]), marked)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_customers_record_is_masked_in_the_whole_run_and_still_gives_a_case(captures, as_text):
    tools = [{"name": "find", "description": "For a passenger such as 'Mia'.", "input_schema": {}}]
    with capture.agent_session(suite="s", tools=tools):
        requested = [{"name": "find", "arguments": {"user_id": "mia_li_3668"}}]
        ask("My id is mia_li_3668", "", tools=tools, requested_tool_calls=requested)
        capture.tool(name="find")(lambda user_id: json.dumps(CUSTOMER) if as_text else CUSTOMER)(
            "mia_li_3668"
        )
        ask("My id is mia_li_3668", "MIA LI, 975 Sunset Dr, 78750", tools=tools, requested_tool_calls=[])
    written = captures.one()
    assert not PRIVATE.search(json.dumps([{**event, "metadata": None} for event in events(written)]))
    assert gap(written) is None
    [call, _], [result] = events(written, "model_call"), events(written, "tool_result")
    masked = json.loads(result["result"]) if as_text else result["result"]
    first, last = (part.lower() for part in masked["name"].values())
    assert call["requested_tool_calls"][0]["arguments"] == {"user_id": f"{first}_{last}_3668"}
    assert masked["email"].startswith(f"{first}.{last}3818@")
    assert re.fullmatch(r"\d{3} S[a-z]+ Drive Austin TX 78\d{3}", " ".join(masked["address"].values()))
    assert datetime.date.fromisoformat(masked["dob"]).year == 1990
    assert call["toolset_ref"] == read_toolset(tools).ref


@pytest.mark.parametrize(
    "marked",
    [
        "Hi, my name is «Priya» «Nair» and I need help. Thanks, «PRIYA»",
        "my name is «john» «smith», login «john»«smith», or username: j«smith»",
        "My wife's name is Dr. «Anne»-«Marie» van «Berg».",
        "Name: «Mia» «Li»\nDate of birth: unknown\n\nName: Widget Pro\nPrice: 4",
        "**Passenger:** «Omar» «Rossi»\n**First name:**\n«Omar»",
        "first_name,last_name,city\n«Will»,«Brown»,Dallas\n«Mia»,«Li»,Austin",
        "{'name': '«Ada» «Lovelace»', 'address': {'city': 'London'}, 'age': 36}",
        '{"passengers": [{"name": "«Al» «Green»"}, {"name": "«Tim» «Roe»"}], "name": "Trip"}',
        '{"name": {"first": "«Zed»", "last": "«Quux»"}}',
        '[{"name": "«mia» «li»", "zip": null}, {"name": "Luigi Pizza", "zip": null}]',
        "Last name (as in the passport): «Rossi»",
        '{"customer": {"name": "«Will» J. «Smith»"}}',
        "<customer><lastName>«Müller»</lastName></customer>",
        '{"full_name": "«王伟»", "note": "请联系«王伟»谢谢"}',
        "So:\n| Surname | Score |\n|---|---|\n\n| Field | Value |\n|---|---|\n| **First name** | «Ann» |",
        '{"last_name": "«Jenkins»", "note": "Ask «Jenkins»", "server": "jenkins"}',
        '{"user": {"name": "«Ann» «Okafor»"}, "chat": {"user": "Good Morning"}}',
        '{"surname": "«Иванов»", "note": "«иванов»"}',
    ],
)
def test_a_name_is_known_by_its_label(marked):
    text, expected = renamed(marked)
    assert mask(text) == expected != text
    assert json.loads(mask(json.dumps(text))) == expected


@pytest.mark.parametrize(
    "marked",
    [
        "Will you ask «Will»? I will. «Will» is late.",
        "«Will» «Brown» lost the brown bag, as «will»_«brown»_12 and Mr. «Brown» say.",
        "«Charlotte» flies to Charlotte. Send it to «Charlotte» in Charlotte, NC.",
        "**Total Price:** 5, and the price is for Ms. «Price»; get_price",
        "«May» was here on May 20, and may come in May.",
        "«Mia» flies from JFK to MIA. «MIA» «LI» <li>call_x9Li3k</li>",
        '{"city": "Charlotte", "color": "Brown"}',
    ],
)
def test_a_name_that_is_also_a_word_or_a_place_changes_only_where_it_is_a_name(marked):
    people = [{"first_name": real} for real in ("Will", "Brown", "Charlotte", "Price", "May", "Mia", "Li")]
    text, expected = renamed(marked)
    fields = {"city": "Charlotte", "origin": "MIA", "price": 5}
    assert mask([people, text, fields])[1:] == [expected, fields]


@pytest.mark.parametrize(
    "value",
    [
        {"name": "Apollo", "id": 3},
        {"name": "Hilton Garden Inn", "phone": "unknown"},
        {"name": "Blue Fox", "phone": "unknown", "rating": 4},
        {"name": "Premium Plan", "customer_email": None},
        {"order_by": {"last_name": "asc"}},
        "The first name is compulsory, and the last name is printed below.",
        {"role": "tool", "name": "Lookup", "agent": "a"},
        {"first_name": "First name", "last_name": "is required", "dob": "YYYY-MM-DD", "zip": "a.zip"},
        {"ip_address": "10.0.0.1", "address": "0x1f", "file_name": "Notes", "full_name": "org/repo"},
        "Your name is Aria. My name is not important. Einstein was born on March 14, 1979.",
        "first_name = models.CharField(max_length=30)\nlast_name: str\nfirst_name: The first name",
        "last_name=last_name, fullname='builtins.dict', fname='factorial', zip(a, b), address: Optional[str]",
    ],
)
def test_what_is_no_person_stays(value):
    assert mask(value) == value
    assert mask(json.dumps(value)) == json.dumps(value)


@pytest.mark.parametrize("local", ["«priya».«nair»", "«priya»", "«priya»«nair»", "«priya»n", "«priya»84"])
def test_a_name_and_its_address_still_match(local):
    before_at, expected = renamed(local)
    said, addresses = mask(["Remind Priya", [f"{before_at}@acme.com", "tom@acme.com", "pat@acme.com"]])
    assert said == f"Remind {name('Priya')}"
    assert addresses[0].startswith(f"{expected}@")
    assert len(set(addresses)) == 3


@pytest.mark.parametrize(
    ("real", "local"),
    [
        ("Jürgen Müller", "juergen.mueller"),
        ("Jürgen Müller", "jurgen.muller"),
        ("Łukasz Sørensen", "lukasz.sorensen"),
        ("Søren Weiß", "soeren.weiss"),
    ],
)
@pytest.mark.parametrize("lead", ["Remind", "My name is"])
def test_a_name_matches_its_address_without_its_accents(lead, real, local):
    said, address = mask([f"{lead} {real}", f"{local}@acme.com"])
    assert real not in said
    assert address.startswith(fold(".".join(said.split()[-2:])) + "@")


def test_two_spellings_of_a_name_stay_two_addresses():
    assert len(set(mask(["My name is Müller", "mueller@acme.com", "muller@acme.com"]))) == 3


def test_an_initial_and_a_short_surname_still_make_the_address():
    assert mask(["My name is Mia Li", "mli@acme.com"])[1].startswith(f"m{name('li')}@")


@pytest.mark.parametrize(
    "value",
    [
        "Name: Greta Lindqvist\nDOB: 1980-02-03\nQuestions? Write to support@acme.com",
        {"name": "Greta Lindqvist", "dob": "1980-02-03", "reviews": 3},
    ],
)
def test_a_name_beside_a_birthday_is_a_persons_whatever_else_is_there(value):
    assert "Lindqvist" not in str(mask(value))


def test_a_business_is_known_by_its_mailbox():
    record = {"name": "Blue Fox", "email": "info@bluefox.com"}
    assert mask(record)["name"] == json.loads(mask(json.dumps(record)))["name"] == "Blue Fox"


def test_an_account_number_keeps_the_last_four_digits_by_which_people_know_it():
    assert re.fullmatch(r"(?!1234)\d{4}5678", mask({"account_number": "12345678"})["account_number"])


@pytest.mark.parametrize("label", ["passport_number", "tax_id", "national_id"])
def test_a_governments_number_keeps_no_digits(label):
    fields, said = mask([{label: "123456789"}, "It is 123 456 789"])
    assert re.fullmatch(r"(?!1234)\d{5}(?!6789)\d{4}", fields[label])
    assert said.replace(" ", "").endswith(fields[label])


def test_a_number_under_both_kinds_of_label_has_one_stand_in():
    masked = mask(["Account number: 12345678", {"tax_id": 12345678}, "Passport: 12345678"])
    assert len(set(re.findall(r"\d+", str(masked))) - {"12345678"}) == 1 and "12345678" not in str(masked)


def test_a_login_is_known_by_its_field_in_every_record():
    users = [{"username": "root"}, {"username": "jsmith"}, {"user": ["root", "mli"]}]
    masked = mask([{"full_name": "John Smith"}, {"full_name": "Mia Li"}, users])[2]
    assert masked == [users[0], {"username": f"j{name('smith')}"}, {"user": ["root", f"m{name('li')}"]}]


def test_a_mailbox_that_the_tools_know_as_a_thing_is_a_role(captures):
    tools = [
        {"name": "kibana_search", "description": "Finds lost luggage, as for 'Mia'.", "input_schema": {}}
    ]
    with capture.agent_session(suite="s"):
        ask("Ask Kibana, GitHub: kibana@x.com luggage@x.com github@x.com mia@x.com", tools=tools)
    said = events(captures.one())[0]["input"][0]["content"]
    assert re.sub(r"@\S+", "", said) == f"Ask Kibana, GitHub: kibana luggage github {name('mia')}"


def test_role_addresses_keep_their_roles():
    roles = ["billing", "sales", "jobs", "no-reply", "recruitment", "weather"]
    said, *addresses = mask(["Ask billing about the weather", *(f"{role}@acme.com" for role in roles)])
    assert said == "Ask billing about the weather"
    assert [address.partition("@")[0] for address in addresses] == roles
    assert "acme" not in str(addresses)


@pytest.mark.parametrize("local", ["13800138000", "a8f3k2", "user13800138000", "mia13800138000"])
def test_an_address_without_a_readable_name_is_masked_too(local):
    assert local[-6:] not in mask(f"{local}@acme.com")


def test_a_name_that_a_tool_offers_as_a_choice_stays(captures):
    tools = [{"name": "assign", "input_schema": {"properties": {"to": {"enum": ["Priya", "Tom"]}}}}]
    requested = [{"name": "assign", "arguments": {"to": "Priya"}}]
    with capture.agent_session(suite="s"):
        ask("My name is Priya Nair. Give it to me", tools=tools, requested_tool_calls=requested)
    [call] = events(captures.one(), "model_call")
    assert call["input"][0]["content"] == f"My name is Priya {name('Nair')}. Give it to me"
    assert call["requested_tool_calls"][0]["arguments"] == {"to": "Priya"}


def test_a_birthday_keeps_its_year_and_each_format_and_no_two_are_merged():
    formats = ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%B %d, %Y", "%Y%m%d", "%m/%d/%y"]
    days = [datetime.date(1992, 1, 1) + datetime.timedelta(n) for n in range(366)]
    masked = mask([[{"dob": str(day)}, *map(day.strftime, formats)] for day in days])
    new = [datetime.date.fromisoformat(row[0]["dob"]) for row in masked]
    assert sorted(new) == days
    assert not [old for old, day in zip(days, new, strict=True) if old == day]
    for day, (_, *written) in zip(new, masked, strict=True):
        assert set(map(datetime.datetime.strptime, written, formats)) == {
            datetime.datetime(*day.timetuple()[:3])
        }


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("DOB: 22nd of Mar 1971", r"DOB: (?!22nd of Mar)\d\d(st|nd|rd|th) of [A-Z][a-z]{2} 1971"),
        ("I live at 44 Elm Road, Austin, TX 78701.", r"I live at \d\d E\w+ Road, Austin, TX 78\d{3}\."),
        ("Address: 12 High Street, London SW1A 1AA", r"Address: \d\d H\w+ Street, London SW\d\w \d\w\w"),
        ("street,zip,n\nHauptstraße 5,10115,3\n", r"street,zip,n\nH\w+ \d,10\d{3},3\n"),
    ],
)
def test_a_street_a_postcode_and_a_date_keep_their_shapes_and_the_city_stays(text, shape):
    masked = mask(text)
    assert re.fullmatch(shape, masked)
    assert not re.search("Elm|High|Haupt|78701|1A 1AA|10115", masked)


def test_no_two_names_share_a_stand_in_and_none_gets_a_word_of_the_run():
    draw = random.Random(0)
    real = sorted({"M" + "".join(draw.choices("cqwxy", k=7)) for _ in range(3000)} | {"José", "Jose"})
    taken = name("Mia")
    said, *people = mask([f"The {taken} Hotel", *({"last_name": one} for one in ["Mia", *real])])
    new = {person["last_name"] for person in people}
    assert (said, len(new)) == (f"The {taken} Hotel", len(real) + 1)
    assert new.isdisjoint([taken, *real])
    assert mask([taken, {"last_name": "Mia"}])[1]["last_name"] != taken


def test_another_process_with_the_key_gives_the_same_stand_ins():
    source = f"import evalshift_otel; print(evalshift_otel.stand_in_redactor({CUSTOMER}))"
    assert processes.python(source, EVALSHIFT_MASK_KEY="a key for tests").stdout.strip() == str(
        mask(CUSTOMER)
    )


def test_later_turns_without_the_label_are_masked_alike(captures):
    with capture.conversation("c"):
        run("My name is Omar Rossi")
        with capture.agent_session(suite="s", tools=[]):
            record_model_call(model_id="m", input="Who is with me?", output="")
            capture.tool(name="find")(lambda: "first_name,dob\nMia,1990-04-05\n")()
        run("Omar again, with mia, whose day is April 5, 1990")
    last = events(captures.all()[-1])[0]["input"][0]["content"]
    assert last.startswith(f"{name('Omar')} again, with {name('mia')}, ")
    assert "April 5," not in last


def test_no_stand_in_begins_with_the_real_name():
    real = [f"{first}o{last}" for first in "BDFGHJKLMNPRSTVZ" for last in "bdfghjklmnprstvz"]
    masked = mask([{"first_name": one} for one in real])
    assert not [one for one, new in zip(real, masked, strict=True) if new["first_name"][:-1].startswith(one)]


def test_a_search_near_digits_misses_no_date():
    rng = random.Random(0)
    written = ["September. 30th, 1990", "30th of September., 1990", "1990-04-05", "4/5/90", "19900405"]
    others = ["May", "4", "1990", "x", "no date is in these words"]
    for _ in range(500):
        text = "".join(rng.choice(written + others) + rng.choice(["", " ", " ", ".", "-"]) for _ in range(6))
        assert [date.span() for date in dates_in(text)] == [date.span() for date in DATE.finditer(text)]


@pytest.mark.parametrize("key", ["id", "as", "Username:"])
@pytest.mark.parametrize("value", ["jsmith", ["jsmith", "root"], "jsmith-dev"])
def test_a_login_is_known_by_the_key_before_it_at_any_depth(key, value):
    assert "smith" not in str(mask([{"a": {key: value}}, {key: "x", "full_name": "John Smith"}])).lower()


def test_another_text_does_not_make_a_name_a_place():
    assert mask(["City:", "John Smith", {"full_name": "John Smith"}])[1] == f"{name('John')} {name('Smith')}"


@pytest.mark.parametrize(
    "value", [{"name": {"old": "Basic Plan", "new": "Premium Plan"}}, {"key": "name", "value": "Web Server"}]
)
def test_a_bare_name_needs_personal_fields_beside_it_at_any_depth(value):
    assert mask(value) == value


def test_a_login_that_answers_a_question_is_known_although_a_tool_gets_it_too():
    turns = [("user", "I am John Smith"), ("assistant", "Your username?"), ("user", "jsmith")]
    chat = [{"role": role, "content": content} for role, content in turns]
    assert "smith" not in str(mask([chat, {"query": "jsmith"}, {"full_name": "John Smith"}])).lower()
