"""A column's heading labels its cells."""

import json

import pytest

from evalshift_otel import stand_in_redactor

HEADER = ["name", "phone", "password", "total"]
ROWS = [["Ada Lovelace", "4155550132", "Hunter2222", "250"], ["Bob", "4155550188", "swordfish", "31"]]
PRIVATE = ["4155550132", "Hunter2222", "4155550188", "swordfish", "Ada", "Lovelace", "Bob"]


def lines(form, delimiter, rule=()):
    rows = [form.format(delimiter.join(row)) for row in (HEADER, *ROWS)]
    return [rows[0], *rule, *rows[1:]]


TABLES = [
    "\n".join(lines("{}", ",")),
    "Found 2:\r\n" + "\r\n".join(lines('"{}"', '";"')) + "\r\n",
    "\n".join(lines("{}", "\t")),
    "\n".join(lines("| {} |", " | ", ["|---|:--|---|--:|"])) + "\n\nThat is all, thanks",
    "\n".join(lines(" {} ", "  | ", ["----+----+----+----"])) + "\n(2 rows)",
    "\n".join(lines("{}", ", ")),
    "\n".join([lines("| **{}** |", "** | **")[0], "|---|---|---|---|", *lines("| {} |", " | ")[1:]]),
    {"columns": HEADER, "rows": ROWS},
    {"values": [HEADER, *ROWS]},
]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("table", TABLES)
def test_the_private_columns_are_masked_and_no_others(table, as_json):
    masked = stand_in_redactor(json.dumps({"result": table}) if as_json else table)
    text = str(json.loads(masked) if as_json else masked)
    assert not [value for value in PRIVATE if value in text]
    assert all(value in text for value in (*HEADER, "250", "31"))


@pytest.mark.parametrize(
    "value",
    [
        "name,topic,state\nAda,password,open\nBob,billing,closed",
        "def connect(\n    user, password,\n    hostname, portnumber,\n): ...",
        "| Setting | Meaning |\n|---|---|\n| password | Secret text |\n| timeout | Seconds allowed |",
        "user,password\nada,\nbob,***",
        "password:\n  type: string",
        "if not password:\n    self.fail2()\n",
        [["password", "Required"], ["username", "Optional"]],
    ],
)
def test_what_only_looks_like_such_a_table_stays(value):
    assert stand_in_redactor(value) == value


@pytest.mark.parametrize(
    ("value", "private"),
    [
        ("Password:\n  Hunter2222", "Hunter2222"),
        ({"cookies": {"session": "f3A9kQ27xLmZ"}}, "f3A9kQ27xLmZ"),
        *(({name: "4155550132"}, "5550132") for name in ("phone2", "phone_home", "phoneE164")),
        ({"columns": ["user", "password"], "rows": [["ada", "admin"]]}, "admin"),
        ("deploy --password abcde", "abcde"),
        ("deploy --password swordfish ", "swordfish"),
        ("minikube ssh mongosh -u ada -p Hunter2222", "Hunter2222"),
        ("<name>app</name><value><![CDATA[<key>token</key><string>f3A9kQ2x</string>]]></value>", "f3A9kQ2x"),
        ('{"phone_work": "4155550132"}', "5550132"),
    ],
)
def test_other_places_in_which_a_label_counts(value, private):
    assert private not in str(stand_in_redactor(value))


@pytest.mark.parametrize("question", ["What is your password?", "Password:", "Enter your password"])
def test_a_stock_password_that_answers_a_question_is_not_used_as_a_word(question):
    turns = [("user", "Hi"), ("assistant", question), ("user", "admin")]
    chat = [{"role": role, "content": content} for role, content in turns]
    assert "admin" not in str(stand_in_redactor([chat, {"password": "admin"}]))
    assert "admin" not in str(stand_in_redactor([{"password": "admin"}, chat]))


def test_a_stock_password_in_a_list_of_arguments_is_not_used_as_a_word():
    arguments = ["config", "set", "password", "admin"]
    assert "admin" not in str(stand_in_redactor([arguments, {"pwd": "admin"}]))
