"""The kinds of private value, and what the name of a field, variable or header says of its value."""

from __future__ import annotations

import re
from enum import Enum, IntEnum
from functools import lru_cache
from typing import Any, NamedTuple


class Kind(IntEnum):
    """Where the same characters are found as two kinds, the lower is believed."""

    EMAIL = 1
    IBAN = 2
    CARD = 3
    SSN = 4
    PHONE = 5
    SECRET = 6
    DOMAIN = 7
    """The domain of an address in the same run, on its own."""
    ID = 8
    """A bank's number for a person, who knows it by its last four digits."""
    BIRTH = 9
    STREET = 10
    POSTCODE = 11
    NAME = 12
    DOCUMENT = 13
    """A government's number for a person."""


OF_PEOPLE = frozenset({Kind.BIRTH, Kind.STREET, Kind.POSTCODE, Kind.NAME})
"""Tool definitions are not searched for these kinds, and markers do not replace them."""


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind


PERSONS = "customer|passenger|patient|guest|employee|traveler|traveller|applicant|student|person|contact"
_RELATIVES = "wife|husband|spouse|partner|son|daughter|child|mother|father|friend"
_NUMBER = "(?:_?(?:numbers?|num|no))"


class Label(str, Enum):
    """Each value is a pattern for the last words of a name, in snake case."""

    PASSWORD = r"""[^_]*pass(?:word|wd|phrase|code) (?:_?\d|_confirm(?:ation)?|_hash)? | pwd | secret
        | (?:api|access|secret|private|signing|encryption|master|license|subscription|account|auth) _?keys?
        | (?:access|refresh|auth|api|id|bearer|session|security|bot) _?token
        | clientsecret | secret_(?:string|value|key_base) | (?:db|smtp|mail|admin|user)_pass"""
    """Whatever it holds is a secret."""
    PASSWORDS = "[^_]*passwords"
    """The same, and commas part one from the next."""
    HIDDEN = "(?!)"
    """The same, even if it reads like a sentence. No name says this: `repr=False` does."""
    PASS = "(?:ssh|store|key|require)?pass | pw"
    """It holds a secret unless that is a plain word or a number. A `pass` may also be a ticket, or a test."""
    TOKEN = "token | secrets | authorization | auth | credentials? | sig | amz_signature | (?:app|client)_key"
    """It holds a secret if that looks random. A `token` may also be a word, or a coin."""
    COOKIE = "cookies?"
    PIN = "pin | cv[vc]2? | otp | (?:security|verification)_code"
    PHONE = rf"""(?: (?:tele|cell)?phones? | mobile | tel | fax | msisdn | whatsapp ) {_NUMBER}?
        (?:_?\d|_(?:home|work|cell|e164))?"""
    SSN = f"(?: ssn | social_security ) {_NUMBER}?"
    CARD = f"(?: (?:credit)?card | cc ) {_NUMBER}?"
    ID = f"(?: iban | bank_?account | sort_?code ) {_NUMBER}? | (?:account|acct|routing) {_NUMBER}"
    DOCUMENT = f"""(?: passport | drivers?_?(?:s_)?licen[cs]e | nino | aadhaar | national_insurance | id_card
        | (?:national|tax|government|personal)_?id ) {_NUMBER}? | (?:tax|nhs|identity|licen[cs]e) {_NUMBER}"""
    BIRTH = "dob | birth_?(?:day|date) | date_?of_?birth | (?:i_was_|(?<!was_))born(?:_on)?"
    STREET = r"street (?:_?(?:address|name|line))? (?:_?\d)? | addr(?:ess)?_?(?:line_?)?[12]"
    ADDRESS = "addr(?:ess)?(?:es)? | line_?[12] | lives?_at"
    """It holds a street if that has a house number. An `address` may also be a mailbox, or a server."""
    POSTCODE = "zip(?:_?code)? | post(?:al)?_?code"
    NAME = f"""(?: first|last|middle|given|family|full|maiden|legal|sur|fore|my|his|her
        | (?:{PERSONS}|{_RELATIVES}|(?:card)?holder|recipient|beneficiary)(?:_s)? ) _?names?"""
    BARE_NAME = r"(?<=^_) [_\d]* (?:display_?|[fl])?name"
    """A `name` is a person's only beside other personal fields."""
    PERSON = f"(?:{PERSONS}|(?:card|account_?)holder)s? | people | (?:user|client|owner|sender)_name"
    """It holds a full name, or a person's fields."""


Cell = tuple[Label, Any]
"""A value, with what its field or its column says of it."""

_PAGING = "(?:page|next|continuation|pagination|sync|cursor|resume|idempotency)_token"  # It is no secret.
_ANY_LABEL = "|".join(f"(?P<{label.name}>{label.value})" for label in Label)
_NAME = re.compile(f"_(?:{_PAGING}|{_ANY_LABEL})$", re.VERBOSE)
_VARIABLE_KEY = re.compile(r"(?<!PUBLIC)(?<!CACHE)_KEY$")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
LONGEST_NAME = 48


def label_of(name: str) -> Label | None:
    """Only the end of `name` counts, in any style: `DB_PASSWORD`, `x-api-key`, `accessToken`."""
    return _label_of(name[-LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _label_of(name: str) -> Label | None:
    if name[-2:].isdigit() and not name.endswith("164"):  # Ids and dates, which may be keys by the thousand.
        return None
    match = _NAME.search(_WORD_BREAK.sub("_", f"_{name}").lower())
    if match is None:
        return Label.TOKEN if _VARIABLE_KEY.search(name) else None
    return Label.__members__.get(str(match.lastgroup))
