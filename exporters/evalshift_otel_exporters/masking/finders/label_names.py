"""What the name of a field, variable or header says of its value."""

from __future__ import annotations

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any


class Label(IntEnum):
    PASSWORD = auto()
    """Whatever it holds is a secret."""
    PASSWORDS = auto()
    """The same, and commas part one from the next."""
    HIDDEN = auto()
    """The same, even if it reads like a sentence. No name says this: `repr=False` does."""
    PASS = auto()
    """It holds a secret unless that is a plain word or a number. A `pass` may also be a ticket, or a test."""
    TOKEN = auto()
    """It holds a secret if that looks random. A `token` may also be a word, or a coin."""
    COOKIE = auto()
    PIN = auto()
    PHONE = auto()
    SSN = auto()
    CARD = auto()
    ID = auto()
    BIRTH = auto()
    STREET = auto()
    ADDRESS = auto()
    """It holds a street if that has a house number. An `address` may also be a mailbox, or a server."""
    POSTCODE = auto()
    NAME = auto()
    BARE_NAME = auto()
    """A `name` is a person's only beside other personal fields."""
    PERSON = auto()
    """It holds a full name, or a person's fields."""


Cell = tuple[Label, Any]
"""A value, with what its field or its column says of it."""

_PERSON = "customer|passenger|patient|guest|employee|traveler|traveller|applicant|student|person|contact"
_RELATIVE = "wife|husband|spouse|partner|son|daughter|child|mother|father|friend"


_NAME = re.compile(
    rf"""(?:
        (?P<PASSWORDS> passwords )
      | ^[_\d]+ (?P<BARE_NAME> (?:display_?|[fl])?name )
      | (?P<PASSWORD> pass(?:word|wd|phrase|code) (?:_?\d|_confirm(?:ation)?|_hash)? | _pwd | _secret )
      | _(?:
          (?P<PASSWORD_>
              (?:api|access|secret|private|signing|encryption|master|license|subscription|account|auth)
              _?keys?
            | (?:access|refresh|auth|api|id|bearer|session|security|bot) _?token
            | clientsecret | secret_(?:string|value|key_base) | (?:db|smtp|mail|admin|user)_pass )
        | (?P<PASS> (?:ssh|store|key|require)?pass | pw )
        | (?P<PAGING> (?:page|next|continuation|pagination|sync|cursor|resume|idempotency)_token )
        | (?P<TOKEN> token | secrets | authorization | auth | credentials? | sig | amz_signature
                   | (?:app|client)_key )
        | (?P<COOKIE> cookies? )
        | (?P<PIN> pin | cv[vc]2? | otp | (?:security|verification)_code )
        | (?P<NAME> (?:first|last|middle|given|family|full|maiden|legal|sur|fore|my|his|her
                      |(?:{_PERSON}|{_RELATIVE}|(?:card)?holder|recipient|beneficiary)(?:_s)?) _?names? )
        | (?P<PERSON> (?:{_PERSON}|(?:card|account_?)holder)s? | people | (?:user|client|owner|sender)_name )
        | (?P<BIRTH> dob | birth_?(?:day|date) | date_?of_?birth | (?:i_was_|(?<!was_))born(?:_on)? )
        | (?P<STREET> street (?:_?(?:address|name|line))? (?:_?\d)? | addr(?:ess)?_?(?:line_?)?[12] )
        | (?P<ADDRESS> addr(?:ess)?(?:es)? | line_?[12] | lives?_at )
        | (?P<POSTCODE> zip(?:_?code)? | post(?:al)?_?code )
        | (?P<ID> (?: passport | iban | bank_?account | sort_?code | drivers?_?(?:s_)?licen[cs]e | nino
                    | aadhaar | (?:national|tax|government|personal)_?id | national_insurance | id_card
                  ) (?:_?(?:number|num|no))?
                | (?:account|acct|routing|tax|nhs|identity|licen[cs]e)_?(?:number|num|no) )
        | (?: (?P<PHONE> (?:tele|cell)?phones? | mobile | tel | fax | msisdn | whatsapp )
            | (?P<SSN> ssn | social_security )
            | (?P<CARD> (?:credit)?card | cc )
          ) (?:_?(?:numbers?|num|no))? (?(PHONE) (?:_?\d|_(?:home|work|cell|e164))? )
      )
    )$""",
    re.VERBOSE,
)
_VARIABLE_KEY = re.compile(r"(?<!PUBLIC)(?<!CACHE)_KEY$")
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

SPOKEN_ENDINGS = (
    "pin cvv cvc otp code number no dob birth birthday birthdate born born.on address live.at lives.at "
    "zip passport iban account ence ense al.id ax.id"
)
"""In a text's outline, each label that counts right before a number ends in one of these."""
ENDINGS = (
    f"{SPOKEN_ENDINGS} word words pwd swd phrase confirm mation hash secret secrets key keys token string "
    "value base pass d0 zation auth tial tials sig ture cookie cookies pw v0 c0 e0 home work cell e000 "
    "phone phones mobile tel fax msisdn sapp ssn rity card cc numbers num names birth.date street addr "
    "resses ss0 ss.0 addr0 street0 street.0 line.0 nino aadhaar alid axid nt.id rance holder people name "
) + _PERSON.replace("|", " ")
"""The same for all labels. A dot is any character."""

LONGEST_NAME = 48


def label_of(name: str) -> Label | None:
    """Only the end of `name` counts, in any style: `DB_PASSWORD`, `x-api-key`, `accessToken`."""
    return _label_of(name[-LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _label_of(name: str) -> Label | None:
    match = _NAME.search(_WORD_BREAK.sub("_", f"_{name}").lower())
    if match is None:
        return Label.TOKEN if _VARIABLE_KEY.search(name) else None
    return Label.__members__.get(str(match.lastgroup).rstrip("_"))
