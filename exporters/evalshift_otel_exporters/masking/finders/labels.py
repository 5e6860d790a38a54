"""Values that are known by what they are called: in a field, after `name=` or an option, or in a sentence."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from evalshift_otel_exporters.masking.finders import numbers, people
from evalshift_otel_exporters.masking.finders.forms import is_placeholder, is_words
from evalshift_otel_exporters.masking.finders.kinds import LONGEST_NAME, PERSONS, Found, Kind, Label, label_of

_SPOKEN_ENDINGS = (
    "pin cvv cvc otp code number no dob birth birthday birthdate born born.on address live.at lives.at "
    "zip passport iban account ence ense al.id ax.id"
)
"""In a text's outline, each label that counts right before a number ends in one of these."""
_ENDINGS = (
    f"{_SPOKEN_ENDINGS} word words pwd swd phrase confirm mation hash secret secrets key keys token string "
    "value base pass d0 zation auth tial tials sig ture cookie cookies pw v0 c0 e0 home work cell e000 "
    "phone phones mobile tel fax msisdn sapp ssn rity card cc numbers num names birth.date street addr "
    "resses ss0 ss.0 addr0 street0 street.0 line.0 nino aadhaar alid axid nt.id rance holder people name "
) + PERSONS.replace("|", " ")
"""The same for all labels. A dot is any character."""
_NAME, _SPOKEN_NAME = (
    rb"(?=%b)([a-z0_ -]{2,%d}(?:['?][a-z]{1,12})?)" % ("|".join(endings[::-1].split()).encode(), LONGEST_NAME)
    for endings in (_ENDINGS, _SPOKEN_ENDINGS)
)
# Read backwards from a ":" in the outline. "eulav" is for `{"name": "DB_PASSWORD", "value": ...}`,
# and the brackets are for `Date of birth (YYYY-MM-DD):`.
_NAME_BACKWARDS = re.compile(
    rb""":[ \t]{0,8}(?:["'`*\]]{1,2}\\{0,7})?(?:eulav["'\\\s,]{1,40}|\)[^()\n\0]{1,24}\( )?""" + _NAME
)
# "My name is Ada". Every other value has a digit near its start.
_IS = re.compile(rb"is(?<= is)(?:(?<=name is)|(?=:?\s{1,8}\S{0,9} ?0))\b:?\s{0,8}")
# Read backwards from the digit in "PIN 4821" or "born on May 4".
_SPOKEN_BACKWARDS = re.compile(rb"0(?= ?[a-z])(?:[a-z]{0,2}?| [a-z]{3,9}) (?=%b)" % _SPOKEN_NAME)
_BEFORE_A_NUMBER = {Label.PIN, Label.ID, Label.DOCUMENT, Label.BIRTH, Label.POSTCODE, Label.ADDRESS}
_BEFORE_IS = _BEFORE_A_NUMBER | {Label.NAME, Label.STREET}
_LINE = re.compile(r"""(?:\r?\n[ \t]{0,40})?([^\r\n\0"\\;|<]{0,160})""")
_SIGN = re.compile(r"[:=>]{1,3}(?:\*\*)?[ \t]{0,8}")
_PASSWORD_WORDS = re.compile(
    rb"""pass(?: w(?:or)?d (?: (?:(?:[ ][a-z]{1,12}){0,4}?[ ](?:is|to):?)? (?P<gap>[ \t]{1,16})
                             | (?P<argument>\\{0,7}["'],[ ]?) (?=\\{0,7}["'][^\s"']{1,128}["'][ ]?\)) )
               | (?<=requirepass)[ ] )""",
    re.VERBOSE,
)
_NETRC = re.compile(r"(?:machine\s+\S+|default)\s+login\s+\S+\s+$")
_LONGEST_NETRC = 200
_KEY_WORDS = re.compile(rb"ke(?:(?:y|n(?<=token)) is:?|y(?<=_access_key)) ")
_IDENTIFIED_BY = re.compile(rb"""identified (?:with \w{1,40} )?by (?=\\{0,7}')""")
_BEARER = re.compile(rb"bearer[ \t]+([\w.~+/|:%-]*[\w~+/-]:*)")
# An XML element that holds a secret, in the forms in which the name is not right before the value.
# Only the "<" is consumed, since CDATA may hold further elements.
_ELEMENT = re.compile(
    r"""<(?=(?:
        (?:name|key)> ([\w.-]{2,80}) </(?:name|key)> \s{0,80} <(?:value|string)>
      | [\w:.-]{1,40} [ ] (?:name|key)= [\\"']{1,8} ([\w.-]{2,80}) [\\"']{1,8} >
      | ([\w:.-]{0,40}? (?i:pass[a-z]{0,6}|pwd|secret|key|token)) (?:\s[^<>\0]{0,300})? (?<!/)>
    ) \s{0,80} (?: <!\[CDATA\[ ([^\s\0]{1,512}?) \]\]> | ([^\s\0<]{1,4096}) ) \s{0,80}</)""",
    re.VERBOSE,
)

_OPTION = re.compile(rb"""-(?<![^\s\0"'`]-)(?!-no-|-ask-)-?[a-z][\w.-]{0,47}""")  # Those two take no value.
_GAP = r"""(?: |\\{0,7}["'],\s{0,40}(?=\\{0,7}["']))"""  # The second is in a list of arguments.
_SPACED = _GAP + (
    r"""(?![\\"']{0,8}-|[A-Za-z]{1,5}[.,:]?(?!\S)|id=|type="""  # Another option, a short word, a reference.
    r"|(?:option|argument|parameter|switch|instead)s?\b)"
)
_TO_VALUE = re.compile(_SPACED)
_WORD_IN_A_SENTENCE = re.compile(r"[A-Za-z][a-z]{0,40}(?:[.,:](?!\S)| [^-|&>\\\0])")
_OPTION_BEFORE = re.compile(r" --?\w[\w-]*[ =](?!and |or )\S+ $")
_LONGEST_OPTION = 100
_NO_PORTS = r"(?!\S{1,40}:\d+\b)"
_USER = rf"""(?:-[A-Za-z]{{0,4}}?[uU]|--(?:proxy-)?user=?){_GAP}?[\\'"]{{0,8}}"""
_LOGINS = r"(?:docker|podman|buildah|skopeo|nerdctl|registry|az|oc|cf)\W{1,8}login"
_MONGO = r"(?!(?<=ssh )mongo\w* -p \d{1,5}(?![^\s\0]))mongo\w*"  # Not a host of that name, and its port.
_USES = (
    (r"mysql\w*|mariadb[\w-]*|7z\w?", rf"-p(?!\s|rint|(?:erm|ath|rune)\b){_NO_PORTS}", Label.PASSWORD),
    (f"{_MONGO}|{_LOGINS}", rf"-p{_SPACED}(?!\d{{1,5}}\s){_NO_PORTS}", Label.PASSWORD),
    ("sshpass", rf"(?:(?<=sshpass )|(?<=sshpass., .))-p(?:{_SPACED}|(?!\s))", Label.PASSWORD),  # Not ssh's.
    ("(?:redis|valkey)-cli", f"-a{_SPACED}", Label.PASSWORD),
    (r"sqlcmd|mosquitto_\w+|(?:un)?zip", f"-P{_SPACED}", Label.PASSWORD),
    (r"ldap\w+", f"-w{_SPACED}", Label.PASSWORD),
    ("curl", rf"""{_USER}[\w.@+/-]{{1,256}}:(?=[^\s\0\\'"])""", Label.PASSWORD),
    ("curl", rf"""{_USER}(?=[\w-]{{1,256}}:[\s\0\\'"])""", Label.TOKEN),
    ("curl", f"-b{_GAP}", Label.COOKIE),
)
"""Options whose names say nothing: their programs, a pattern from the option to the secret, and its label."""
_ANY_LEAD = re.compile("|".join(lead for _, lead, _ in _USES))
_COMMAND = (
    r"""(?:(?<![\w./-])|(?<=bin/)|(?<=\./))(?:%(name)s)(?=[\s\\"'])"""
    r"""(?:"[^"\0]{0,1024}"|'[^'\0]{0,1024}'"""
    r"""|(?!(?<= )(?:%(name)s) )[^|;&\0\n]|(?<=[\\ ])\n|\n(?=[ \t-])){0,1024}"""
)
"""From a program's name to the end of its command, which may go on in the next line, or to the name again."""

_TYPE = r"(?:Optional\[)?(?:str|[sS]tring|SecretStr)(?:\]| \| None)? = "
_QUOTE = re.compile(rf"""(?:\[\s{{0,40}}|[bfr]|{_TYPE})?(\\{{0,7}})(["'`])""")
_IN_BRACES = re.compile(r"""\{([^\s\0{}()\[\]"']{6,128})\};""")  # As ODBC quotes.
_ON_THE_NEXT_LINE = re.compile(r"""\r?\n[ \t]{0,40}([^\s\0:=,"'`<\\]{6,128})(?=[\r\n\0"]|$)""")
_LISTED = re.compile(r"[^\s,]+")
_LIST = re.compile(r"""(?:[^\s\0,"'\\]{1,128}, ?){1,64}[^\s\0,"'\\]{1,128}(?<!\.)(?=\.?(?:[\s\0"\\]|$))""")
_NEXT_ITEM = re.compile(r"""\\{0,7}["'],\s{0,40}(?=\\{0,7}["'])""")
_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key|bot|negotiate|ntlm) +(?=\S)", re.IGNORECASE)
_UNQUOTED = re.compile(r"""(?:[^\s\0"'`<\\,;&]|[,;&](?![\w.-]{1,40}[=:])|\\(?=[^"'\\])){1,4096}""")
_COOKIES = re.compile(r"""[\w.-]{1,80}=[^\r\n\0"'\\]{8,4096}""")
_CODE = re.compile(
    r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]\w*(?:\.[A-Za-z_]+)+$|\$?[(\[{]|~|/[a-z_.-]+(?:/|$)|\d+\.\d+$"
)
_NAMES_A_SECRET = re.compile(r"pass|pwd|secret|key|token|auth|cred", re.IGNORECASE)
_ENDS_A_SETTING = re.compile(r"""[ \t]*(?:[\r\n\0&;"'\\<]|$)""")
_SENTENCE = re.compile(
    r"(?:^| )(?:is|are|the|must|should|not|your|for|to|of|required|invalid|incorrect|too|password)\b", re.I
)
_DIGITS = re.compile(r"\d+(?!\w|[.-]\d)", re.ASCII)
_PIN = re.compile(r"\d{3,8}", re.ASCII)
_RANDOM = re.compile(r"(?!0x)[!-~]{8,}")
_WORD_WITH_DIGITS = re.compile(r"[A-Za-z]+\d+")
_PASSWORD_LIKE = re.compile(r"(?![\d.]+[a-z]{1,2}$)(?=.*[A-Za-z])[!-~]{6,256}")  # Not `1200ms`.
_NUMBERS = {Label.PHONE: Kind.PHONE, Label.SSN: Kind.SSN, Label.CARD: Kind.CARD}
_IN_FORMS = {*_NUMBERS, *people.LABELS, Label.PIN}
EDGES = "\"'\\ \t\r\n"
"""These are no part of a secret at either end of it. Masked along with it, they would break JSON text."""


class _Lead(NamedTuple):
    """What leads up to a value. In a sentence there is neither a name nor a sign."""

    start: int
    """Of the value."""
    label: Label
    name: str = ""
    sign: str = ""
    """All that is between the name and the value."""


_AS_A_SETTING = "--", "="
"""The name and sign for a value that is as surely one as after `--name=`, even if it is a plain word."""


def find(text: str, outline: bytearray) -> Iterator[Found]:
    leads = sorted(_leads(text, outline), key=attrgetter("start"))
    done = 0
    for index, lead in enumerate(leads):
        if lead.start >= done:
            # No value holds several labels, and stopping there keeps a text of labels from being read over.
            limit = leads[index + 3].start if index + 3 < len(leads) else len(text)
            for found in _values(text, lead, limit):
                done = found.end
                yield found
    for element in _ELEMENT.finditer(text) if "<" in text else ():
        if label := label_of(element[1] or element[2] or element[3]):
            yield from in_value(label, text, *element.span(element.lastindex or 0))
    for bearer in _BEARER.finditer(outline):
        if _is_no_word(token := text[slice(*bearer.span(1))]) and not is_placeholder(token):
            yield Found(*bearer.span(1), Kind.SECRET)


def in_value(label: Label, text: str, start: int, end: int) -> list[Found]:
    """What to mask in `text[start:end]`, which is the whole value of something with this label."""
    if label in people.LABELS:
        is_blank = end - start > 2 and is_placeholder(text[start:end])
        return [] if is_blank else people.in_value(label, text, start, end)
    if label is Label.HIDDEN:
        return [] if is_placeholder(text[start:end]) else [Found(start, end, Kind.SECRET)]
    if label in _NUMBERS:
        number = numbers.labelled(_NUMBERS[label], text, start)
        return [number] if number else []
    if label is Label.PIN:
        return [Found(start, end, Kind.SECRET)] if _PIN.fullmatch(text, start, end) else []
    if label is Label.PASSWORDS and "," in text[start:end] and not _SENTENCE.search(text[start:end]):
        listed = _LISTED.finditer(text, start, end)
        return [found for one in listed for found in in_value(Label.PASSWORD, text, *one.span())]
    if scheme := _SCHEME.match(text, start, end):
        label, start = Label.PASSWORD, scheme.end()
    value = text[start:end].strip(EDGES)
    start = text.index(value, start)
    end = start + len(value)
    if label is Label.COOKIE:
        is_secret = _COOKIES.match(value) is not None
    elif label is Label.PASS:
        is_plain = is_words(value) and not _WORD_WITH_DIGITS.fullmatch(value)
        is_secret = _PASSWORD_LIKE.fullmatch(value) is not None and not is_plain
    elif label is Label.TOKEN:
        is_secret = _RANDOM.fullmatch(value) is not None and not is_words(value)
    else:
        is_secret = not (" " in value and _SENTENCE.search(value))  # An error or a hint, which replay needs.
    return [Found(start, end, Kind.SECRET)] if is_secret and not is_placeholder(value) else []


def _leads(text: str, outline: bytearray) -> Iterator[_Lead]:
    length, reversed_outline = len(outline), outline[::-1]
    for backwards in _NAME_BACKWARDS.finditer(reversed_outline) if ord(":") in outline else ():
        name_end = length - backwards.start(1)
        name = text[length - backwards.end(1) : name_end]
        if (label := label_of(name)) and (sign := _SIGN.match(text, length - backwards.start() - 1)):
            yield _Lead(sign.end(), label, name, text[name_end : sign.end()])
    for verb in _IS.finditer(outline):
        label = label_of(text[max(0, verb.start() - LONGEST_NAME) : verb.start() - 1].rpartition("\0")[2])
        if label and label in _BEFORE_IS:
            yield _Lead(verb.end(), label)
    for backwards in _SPOKEN_BACKWARDS.finditer(reversed_outline):
        name_end = length - backwards.start(1)
        if (label := label_of(text[length - backwards.end(1) : name_end])) and label in _BEFORE_A_NUMBER:
            yield _Lead(name_end + 1, label)
    yield from _options(text, outline) if "-" in text else ()
    for words in _PASSWORD_WORDS.finditer(outline) if ord("p") in outline else ():
        start, end = words.span()
        if words["argument"]:
            if text[start:end].isupper():  # `define("DB_PASSWORD", ...)`, and no list of fields.
                yield _Lead(end, Label.PASSWORD)
        elif _NETRC.search(text, max(0, start - _LONGEST_NETRC), start):
            yield _Lead(end, Label.PASSWORD, *_AS_A_SETTING)
        elif words["gap"] in (None, b" "):  # A wider one is in a table.
            yield _Lead(end, Label.PASSWORD)
    for words in _KEY_WORDS.finditer(outline) if ord("k") in outline else ():
        yield _Lead(words.end(), Label.TOKEN)
    for sql in _IDENTIFIED_BY.finditer(outline) if "'" in text and b"identified " in outline else ():
        yield _Lead(sql.end(), Label.PASSWORD if text[sql.start() : sql.end()].isupper() else Label.PASS)


def _options(text: str, outline: bytearray) -> Iterator[_Lead]:
    """Options on a command line that take a secret, known by their names or by their program."""
    unnamed = []
    for option in _OPTION.finditer(outline):
        start, end = option.span()
        if _ANY_LEAD.match(text, start):
            unnamed.append(start)
        gap = _TO_VALUE.match(text, end)
        if gap and (label := label_of(name := text[start:end])) and not _is_mention(text, start, gap.end()):
            # After `--secret` or `--private-key`, a plain word is the name of one.
            label = Label.PASS if label is Label.PASSWORD and "pass" not in name.lower() else label
            yield _Lead(gap.end(), label, *_AS_A_SETTING)
    for programs, pattern, label in _USES if unnamed else ():
        leads = list(filter(None, map(partial(re.compile(pattern).match, text), unnamed)))
        for command in re.finditer(_COMMAND % {"name": programs}, text) if leads else ():
            first, last = (bisect_left(leads, place, key=re.Match.start) for place in command.span())
            yield from (_Lead(lead.end(), label, *_AS_A_SETTING) for lead in leads[first:last])


def _is_mention(text: str, option: int, value: int) -> bool:
    """Whether a sentence names the option and goes on, as in "then --password overrides it"."""
    goes_on = _WORD_IN_A_SENTENCE.match(text, value) is not None
    return goes_on and not _OPTION_BEFORE.search(text, max(0, option - _LONGEST_OPTION), option)


def _values(text: str, lead: _Lead, limit: int) -> Iterator[Found]:
    if lead.label is Label.BARE_NAME and not people.are_personal(people.record_around(text, lead.start)):
        return
    if not (quote := _QUOTE.match(text, lead.start)):
        yield from _unquoted(text, lead, limit)
        return
    is_list = text[lead.start] == "["
    while quote and (value := _up_to(quote[2], len(quote[1])).match(text, quote.end())):
        yield from in_value(lead.label, text, *value.span())
        following = _NEXT_ITEM.match(text, value.end()) if is_list else None
        quote = following and _QUOTE.match(text, following.end())


@cache
def _up_to(quote: str, backslashes: int) -> re.Pattern[str]:
    """The inside of a string. In JSON text within JSON text, its quotes have backslashes of their own.

    What starts as no value does is the gap between two strings, as in `"password:", "next"`.
    """
    escaped = rf"\\[^{quote}\\\0]|\\{{{2 * backslashes + 2}}}|\\{{{2 * backslashes + 1}}}{quote}"
    inside = rf"(?:[^{quote}\\\n\0]|{escaped}){{1,4096}}"
    return re.compile(rf"(?![\s,:)\]}}]|\+[^\d]){inside}(?=\\{{{backslashes}}}{quote})")


def _unquoted(text: str, lead: _Lead, limit: int) -> list[Found]:
    start, label, name, sign = lead
    is_json = sign.lstrip("\\").startswith('"')  # There, only a number has no quotes.
    if label in _IN_FORMS and (line := _LINE.match(text, start)):
        start, limit = line.span(1)  # A form may have the value on the line below its label.
    if label in _NUMBERS:
        return in_value(label, text, start, limit)
    if label is Label.PIN or is_json:
        digits = _DIGITS.match(text, start)
        return in_value(label, text, *digits.span()) if digits else []
    if label in (Label.NAME, Label.BARE_NAME, Label.PERSON):
        return in_value(label, text, start, people.end_of_name(text, start, not sign))
    if label in people.LABELS:  # Without quotes, only its house number shows a street.
        return people.in_value(Label.ADDRESS if label is Label.STREET else label, text, start, limit)
    if label is Label.COOKIE:
        cookies = _COOKIES.match(text, start)
        return [Found(*cookies.span(), Kind.SECRET)] if cookies else []
    if label is Label.PASSWORD and (alone := _ON_THE_NEXT_LINE.match(text, start)):
        return [] if _CODE.match(alone[1]) else in_value(Label.PASS, text, *alone.span(1))
    if label is Label.PASSWORDS and (listed := _LIST.match(text, start)) and not _CODE.match(text, start):
        return in_value(label, text, *listed.span())
    if sign == "=" and (braces := _IN_BRACES.match(text, start)) and not is_words(braces[1]):
        return in_value(label, text, *braces.span(1))
    if label is Label.PASS and name.isupper():
        if sign == "=" and text[start : start + 1].isalpha():  # `REDIS_PASS=swordfish`
            label = Label.PASSWORD
        elif name.split()[-1] == "PASS":  # `--- PASS: TestLogin2`
            return []
    scheme = _SCHEME.match(text, start)
    if not (run := _UNQUOTED.match(text, scheme.end() if scheme else start, limit)):
        return []
    value = run[0].rstrip(".,;:)]}" if sign else ".,;:)]}!?")
    end = run.start() + len(value)
    if _CODE.match(value) or (sign.endswith(">") and not text.startswith("</", end)):
        return []
    is_header = scheme and name.lower().endswith("authorization")
    return in_value(label, text, start, end) if is_header or _is_value(value, lead, text, end) else []


def _is_value(value: str, lead: _Lead, text: str, end: int) -> bool:
    """Whether what follows a label without quotes is its value, and not a variable or more prose."""
    if not lead.sign:
        return _is_no_word(value)
    if not value.replace("_", "").replace("-", "").isalpha():
        return True
    is_setting = lead.sign == "=" and (lead.name.split()[-1].isupper() or "--" in lead.name)
    if is_setting and not value.isupper():
        return True
    if lead.sign.startswith(" ") or _NAMES_A_SECRET.search(value) or ("_" in value and is_words(value)):
        return False
    ends = _ENDS_A_SETTING.match(text, end) or (lead.sign == "=" and text[end] == " ")
    return not is_words(value) or (len(value) >= 6 and bool(ends))


def _is_no_word(value: str) -> bool:
    return len(value) >= 6 and (not is_words(value) or any(map(str.isdigit, value)))
