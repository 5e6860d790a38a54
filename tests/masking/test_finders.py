"""What is found and what is left, seen through the markers of `default_redactor`."""

import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalshift_otel import default_redactor, stand_in_redactor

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
    *[prefix + BODY for prefix in ("hf_", "gsk_", "xai-", "pplx-", "lsv2_pt_", "glpat-", "npm_", "acme_sk_")],
    "hf_" + "qWeRtYuIoPaSdFgHj" * 2,
    f"SG.{BODY[:22]}.{BODY}{BODY[:7]}",
    f"123456789:AA{BODY[:33]}",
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
NUMBERS = {
    "CARD": [
        "4111111111111111",
        "5555 5555 5555 4444",
        "3782-822463-10005",
        "6011\u00a01111\u00a01111\u00a01117",
    ],
    "IBAN": ["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "no9386011117947"],
    "SSN": ["123-45-6789", "078\u201105\u20111120"],
    "PHONE": [
        *["+1 415-555-0132", "+14155550132", "+1 (415) 555-0132", "(415) 555-0132", "415.555.0132"],
        *["1-800-555-0199", "415 555 0132", "+44 (0)20 7946 0958", "+49 30 901820", "+33 6 12 34 56 78"],
        *["020 7946 0958", "06 12 34 56 78", "(02) 9876 5432", "+8613800138000"],
    ],
}
MASKS = {
    **dict.fromkeys(KEYS, KEY),
    **dict.fromkeys(EMAILS, EMAIL),
    **{number: f"[REDACTED_{kind}]" for kind, numbers in NUMBERS.items() for number in numbers},
}


@pytest.mark.parametrize(("secret", "mask"), MASKS.items())
def test_a_secret_is_masked_and_its_surroundings_are_not(secret, mask):
    for around in ("{}", "Use {}.", "x={}&y", "('{}')", "one\n{}\ntwo", "a,{},b"):
        text, expected = around.format(secret), around.format(mask)
        for _ in range(3):
            assert default_redactor(text) == expected
            text, expected = json.dumps(text), json.dumps(expected)


@pytest.mark.parametrize(
    "marked",
    [
        "Authorization: Basic «dXNlcjpwYXNz»",
        "curl -H 'x-api-key: «a81f3c»' -H 'Authorization: Token «9944b09199c62bcf»' https://api.test",
        "DB_PASSWORD=«swordfish»\r\nDB_HOST=db\r\nSTRIPE_KEY=«q8Zr71LmXa»",
        "export AWS_SECRET_ACCESS_KEY=«wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY»",
        "https://api.test/v1?api_key=«abc123»&page=2&access_token=«zz.9-x»",
        "Server=db;Password=«p@ss;w0rd!»;Timeout=30",
        "aws_secret_access_key = «/K7MDENG/bPxRfiCYz3EXAMPLEKEY»",
        "curl -s -u ada:«hunter2» https://api.test && deploy --api-key «Zx81abcdef» --token-file a",
        "mysql --password=«hunter» --user=root",
        "db:\n  password: «swordfish»\n  port: 5432",
        "- name: DB_PASSWORD\n  value: «hunter2»",
        "<user>ada</user><password>«hunter2»</password>",
        "connect(user='ada', password='«correct horse»', timeout=5)",
        "**Password:** `«Tr0ub4dor&3»`",
        "My password is «hunter2»! The password for the VPN is '«open sesame»'.",
        "My API key is «9f8e7d6c5b4a», my PIN is «4821», CVV «737».",
        "Cookie: «sid=8f3a2b1c9d; theme=dark»\nHost: x",
        "https://hooks.slack.com/services/«T0000/B0000/" + BODY + "»",
        '{"accessToken": "«abc»", "api_keys": ["«one1»", "«two2»"], "token_type": "bearer"}',
        '[{"name": "X-Api-Key", "value": "«abc123»"}]',
        r'{"password": "«a\"b\\c»", "next": "kept"}',
        "mysql -u root -P3306 -p«S3cretPw» shop; /usr/bin/mysqldump -h mongo -p'«two words»' shop",
        "docker exec db mariadb -uroot \n  -p«swordfish» -e 'show tables'",
        "sshpass -p «4711» ssh -p 2222 host mkdir -p backups",
        "redis-cli -h cache -a «S3cretPw!» ping && docker login -u ada -p «swordfish» ghcr.io",
        "mongosh -u ada -p «hunter2»; sqlcmd -U sa -P '«S3cret Pw»'; ldapsearch -x -w «hunter3»",
        "curl -sSu ada:«swordfish» https://a.test; curl -uada:«S3cretPw» --proxy-user=bob:«hunter2»",
        "curl -H 'Accept: a; q=1' 'https://a.test?a&b' -u «9f8e7d6c5b4a»: -b '«sid=8f3a2b1c9d»'",
        "deploy --password «swordfish» --db-pass «hunter2» --secret-key «abcdef123» -storepass «S3cretPw»",
        '["mysql", "-u", "root", "-p«S3cretPw»"], ["deploy", "--password", "«swordfish»"]',
        '{"user": "ada", "pass": "«S3cretPw»", "pw": "«hunter2»"}',
        "REDIS_PASS=«swordfish» SSHPASS=«hunter2» openssl rsa -passin pass:«S3cretPw»",
        "User: ada\nPass: «S3cretPw»\nrequirepass «hunter2»",
        "machine a.test login ada password «swordfish»\ndefault\n\tlogin bob\n\tpassword\t «marlin»",
        "Driver={ODBC Driver 18};PWD={«p@ss;w0rd»};",
        "app:«S3cret@Pw»@tcp(db:3306)/shop jdbc:oracle:thin:scott/«hunter2»@db:1521/shop",
        "CREATE USER ada IDENTIFIED BY '«swordfish»'; define('DB_PASSWORD', '«S3cretPw»');",
        "mysql -u root --password «swordfish» shop -e \"create user ada identified by '«hunter2»'\"",
        "aws configure set aws_secret_access_key «wJalrXUtnFEMI/K7MDENG»",
        'password: str = "«swordfish»"\n{"cookies": "«sid=8f3a2b1c9d»"}',
        '<wsse:Password Type="text">«swordfish»</wsse:Password><pass>«S3cretPw»</pass>',
        "<password><![CDATA[«a<b&c»]]></password><apiKey>\n  «hunter2»\n</apiKey>",
        '<name>db.password</name>\n<value>«swordfish»</value><entry key="db.password">«marlin»</entry>',
    ],
)
def test_a_secret_is_known_by_its_label(marked):
    text, expected = re.sub("[«»]", "", marked), re.sub("«.*?»", KEY, marked)
    for _ in range(3):
        assert default_redactor(text) == expected
        text, expected = json.dumps(text), json.dumps(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Call me at 4155550132, SSN 123456789", "Call me at [REDACTED_PHONE], SSN [REDACTED_SSN]"),
        ("phone: 555-0132", "phone: [REDACTED_PHONE]"),
        ("My card number is 4111 1111 1111 1112", "My card number is [REDACTED_CARD]"),
        ("+44 20 7946 0958 24 hours a day", "[REDACTED_PHONE] 24 hours a day"),
        ("2024 4111 1111 1111 1111 12/29", "2024 [REDACTED_CARD] 12/29"),
        ("?to=%2B1%20415%20555%200132&x", "?to=[REDACTED_PHONE]&x"),
        ('{"paid_with": 4111111111111111}', '{"paid_with": "[REDACTED_CARD]"}'),
    ],
)
def test_a_number_is_found_beside_a_label_or_other_numbers(text, expected):
    assert default_redactor(text) == expected


def test_a_fields_name_gives_its_value_away():
    secret = {"password": "hunter", "apiKey": ["abc"], "pin": 4821, "token": "f3a9c1e07b", "CVV": "737"}
    secret["pass"] = "S3cretPw"
    assert default_redactor(secret) == {**dict.fromkeys(secret, KEY), "apiKey": [KEY]}
    assert default_redactor({"Authorization": "Bearer abc", "mobile": 4155550132}) == {
        "Authorization": f"Bearer {KEY}",
        "mobile": "[REDACTED_PHONE]",
    }
    ordinary = {
        "password": {"type": "string", "description": "The password."},
        "errors": {"password": ["This field is required."]},
        "token": "USDC",
        "max_tokens": 4096,
        "next_page_token": "f3a9c1e07b",
        "key": "PROJ-123",
        "secret": True,
        "api_key": "",
        "client_secret": "${SECRET}",
        "pin": 13,
        "pass": "boarding",
        "tests": {"pass": 120000, "first_pass": True},
        "phone": "unknown",
    }
    assert default_redactor(ordinary) == ordinary


def test_a_name_gives_away_the_values_below_it_or_paired_with_it():
    def fields(old, key, basic, phone):
        return {
            "password": {"old": old, "min_length": 128},
            "api_keys": {"openai": key, "owner": "billing-team"},
            "headers": [["Authorization", f"Basic {basic}"], ["Accept", "text/html"]],
            "phone": {"number": phone},
            "required": ["password", "username"],
            "secrets": {"type": "string", "pattern": "^[a-z]{8,}$"},
        }

    masked = default_redactor(fields("my_dog_rex", "q8Zr71LmXa", "dXNlcjpwYXNz", "4155550132"))
    assert masked == fields(KEY, KEY, KEY, "[REDACTED_PHONE]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Authorization: Bearer abc.def-123", f"Authorization: Bearer {KEY}"),
        ("authorization: bearer secret", f"authorization: bearer {KEY}"),
        (f"\x1b[1;32msk-{BODY}\x1b[0m key%3dghp_{BODY}", f"\x1b[1;32m{KEY}\x1b[0m key%3d{KEY}"),
        (
            "Bearer 12|abcdef, Bearer id:secret, Bearer%20abc123",
            f"Bearer {KEY}, Bearer {KEY}, Bearer%20{KEY}",
        ),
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
        "postgres://user:password@host.com/db, password: /run/secrets/db",
        "q@k.mT, inputs@weights.transpose(0,1), getty@tty1.service, pkg@1.2.3-beta.rc",
        "sk-1234-fix-login-redirect hf_hub_download npm_config_registry_url xai-grok-2-vision-latest",
        "Order 112-3456789-1234567 of 2024-01-15 10:30:00+01:00, ORD-415-555-0132, $1,234,567.89, v10.15.7",
        "1700000000 1700000000123 0.4111111111111111 4111111111111112 192.168.100.1000 +37.7749295",
        "ISBN 978-0-306-40615-7, 100 200 300 4000, 01-02-2024 10:00, DE89370400440532013001, 1.0+2024010112",
        "max_tokens=4096, token = self.next(), token: word, key=lambda row: row[0], PWD=/home/ada",
        "def login(password: str, api_key: Optional[str] = None): connect(password=password, secret=value)",
        "password = request.form['password']\napi_key=os.environ['API_KEY']\nDB_PASSWORD=${DB_PASSWORD}",
        "password: The user's password. Your password is incorrect. Reset your password today.",
        'input("Password: ") + input("Again: ") and ["password=", "next"] and --password <password> Sets it',
        "mkdir -pv mysql; find /var/lib/mysql mysql -print -perm 600",
        "mysql -u root -p inventory; ls -a public",
        "docker run --name mongo -p 27017:27017 -u www-data:www-data mongo; ssh mongo -p 2222",
        "docker login ghcr.io && mkdir -p backups\nredis-cli ping\ngrep -a pattern",
        "cargo test login -p server2",
        'mysql -p"$DB_PASSWORD" -p$PW; sshpass -p "${PW}" ssh; deploy --password $(cat file) --token -',
        "Give the --password option\nor `sshpass -p` for that, as --password overrides it.",
        "usage: deploy --password PASSWORD",
        "psql --no-password inventory --password-file a1b2c3d4; docker build --secret id=npmrc,src=.npmrc",
        "ansible-playbook --ask-pass site2.yml --secret my-db-secret -p, --password   Password",
        '{"pass": true, "pass": "boarding", "pass": 120000, "pass": "2024-01-15"} pass: 3, PASS=120 FAIL=0',
        "--- PASS: TestHTTPServer2 (0.01s)\npass: test_login_v2\nfirst pass: 1200ms, bypass=S3cretPw",
        'STATUS_PASS = "passed"; fields = ("password", "password2"); sshpass: command not found',
        "machine learning password cracking is identified by 'experts'",
        '<label for="password">Kennwort</label><password type="a"/>after</b>',
        "<key>Name</key><string>a1b2c3d4</string>",
        'f"PWD={db_password};"',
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
        "\\",
        "1 ",
        "+1",
        "DE89 ",
        "password=",
        "password='",
        "password is ",
        "token:(",
        "cookie:a=",
        "curl -",
        "mysql ' -p",
        " -p",
        " --pass",
        "login a password ",
        "<password a></",
        "<password>  ",
        ":a@tcp(",
        ":thin:a/@",
        "name: A",
        "my name is ",
        "address: 1 a ",
        "passwords: a,",
        "zip 1",
    ],
)
def test_a_long_text_of_near_misses_is_masked(unit):
    """Quadratic work would take minutes here. `make bench` has the times."""
    assert default_redactor(unit * (2**18 // len(unit)) + "\nada@example.com").endswith(EMAIL)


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


@pytest.mark.parametrize(
    ("value", "private"),
    [
        ({"phone": "415-867-5309x204"}, "5309"),
        ("Ring 415-867-5309ext204", "5309"),
        ("Phone:\n4158675309", "8675309"),
        ("Your security code is: 771204", "771204"),
        ("Verification code:\r\n  771204", "771204"),
        ({"iban": "DE89370400440532013001"}, "0532013001"),
        ({"Passport Number": "X1234567"}, "1234567"),
        ("my passport number X1234567 expires soon", "1234567"),
        ({"national_id": "AB123456C"}, "123456"),
        ({"taxId": 123456789}, "123456789"),
        ("Bank Account Number: 0012 3456 789", "3456"),
        ("Driver's license: D123-4567-8901", "4567"),
        ({"passwords": "mellon, radiance"}, "radiance"),
    ],
)
def test_a_labelled_number_or_code_is_masked(value, private):
    for redactor in (default_redactor, stand_in_redactor):
        assert private not in str(redactor(value)) + str(redactor(json.dumps(value)))


@pytest.mark.parametrize("columns", [3, 4, 8, 20])
def test_rows_of_integers_stay(columns):
    draw = random.Random(columns).randrange
    rows = [" ".join(str(draw(10_000)) for _ in range(columns)) for _ in range(2000)]
    tables = ["\n".join(rows[start : start + 20]) for start in range(0, len(rows), 20)]
    assert default_redactor(tables) == tables
    if columns > 4:
        assert default_redactor(rows) == rows


def test_an_earlier_mention_of_a_program_does_not_hide_its_password():
    text = f"curl is what we use. {'Some words here. ' * 58}Run curl https://example.com/v1/things -u ann:"
    assert "Zq8vTr55x" not in default_redactor(f"{text}Zq8vTr55x now")


def test_rows_of_cards_or_phone_numbers_are_masked():
    assert default_redactor("4111 1111 1111 1111\n5555 5555 5555 4444\n" * 9) == "[REDACTED_CARD]\n" * 18
    assert default_redactor("020 7946 0958\n020 7946 0959") == "[REDACTED_PHONE]\n[REDACTED_PHONE]"
    assert default_redactor("4111 1111 1111 1111 12 29 123") == "[REDACTED_CARD] 12 29 123"


def test_a_long_text_that_comes_again_is_masked_as_the_first_time():
    long = "Grüße\\n" + "word " * 100 + "password=hunter2 ada@acme.com\nname,phone\nMia,4155550132\n"
    first = stand_in_redactor([long, "hunter2, Mia", "word " * 100 + "hunter2"])
    assert stand_in_redactor(["word " * 100 + "hunter2", "hunter2, Mia", long]) == first[::-1]
    assert not [value for value in ("hunter2", "ada@", "Mia", "5550132") if value in str(first)]
