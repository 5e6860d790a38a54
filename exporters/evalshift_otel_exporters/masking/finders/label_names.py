"""What the name of a field, variable or header says of its value."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache


class Label(Enum):
    PASSWORD = auto()
    """Whatever it holds is a secret."""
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


_NAME = re.compile(
    r"""(?:
        (?P<PASSWORD> pass(?:words?|wd|phrase|code) (?:_?\d|_confirm(?:ation)?|_hash)? | _pwd | _secret )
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
        | (?P<PIN> pin | cv[vc]2? | otp | security_code )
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

ENDINGS = (
    "word words pwd swd phrase code confirm mation hash secret secrets key keys token string value base pass "
    "d0 zation auth tial tials sig ture cookie cookies pw pin cvv cvc v0 c0 otp "
    "e0 home work cell e000 phone phones mobile tel fax msisdn sapp ssn rity card cc number numbers num no"
)
"""In a text's outline, each name that is a label ends in one of these."""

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
