"""The default redactor. Every pattern starts at a literal and cannot rescan text, so time is linear."""

from __future__ import annotations

import re
from typing import Any

from evalshift_otel.model.values import unused_key

KEY = "[REDACTED_KEY]"
EMAIL = "[REDACTED_EMAIL]"

_SCALARS = frozenset({int, float, bool, type(None)})
_ESCAPES = (
    r"\\[nrt]",
    r"\\u[0-9a-fA-F]{4}",
    "%[0-9a-fA-F]{2}",
    r"\[m",
    *(rf"[\[;]\d{{{n}}}m" for n in (1, 2, 3)),
)


def _key(prefix: str, rest: str, word: str = "A-Za-z0-9") -> re.Pattern[str]:
    """A key that starts a word ("risk-..." holds none), or follows an escape or a colour code."""
    starts = "|".join([f"(?<![{word}]{prefix})", *(f"(?<={escape}{prefix})" for escape in _ESCAPES)])
    return re.compile(f"{prefix}(?:{starts}){rest}", re.ASCII)


# By a character that the text must hold, and then a substring: both are far quicker to find than a pattern.
_KEYS: dict[str, list[tuple[str, re.Pattern[str]]]] = {
    "-": [
        (
            "-----BEGIN",
            re.compile(
                r"-----BEGIN[A-Z0-9 ]{0,30} PRIVATE KEY(?: BLOCK)?-----"
                r"(?:(?:[^-]|-(?!----)){0,20000}-----END[A-Z0-9 ]{0,50}-----"
                r"|(?:(?:\s|\\[nr]){0,40}[\w+/=]{16,})*)",  # The second is a key that was cut.
                re.ASCII,
            ),
        ),
        ("sk-", _key("sk-", r"[\w-]{16,}")),
        ("xox", _key("xox", r"[a-z](?:\.xox[a-z])?-[\w-]{10,}")),
        ("xapp-", _key("xapp-", r"\d-[\w-]{10,}")),
        ("GOCSPX-", _key("GOCSPX-", r"[\w-]{20,}")),
    ],
    "_": [
        ("gh", _key("gh", r"[pousr]_\w{20,}")),
        ("github_pat_", _key("github_pat_", r"\w{20,}")),
        ("k_live_", _key("[srp]k_live_", r"[A-Za-z0-9]{10,}")),
        ("k_test_", _key("[srp]k_test_", r"(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{10,}")),
        ("whsec_", _key("whsec_", r"[A-Za-z0-9+/=]{20,}")),
    ],
    "A": [
        ("AKIA", re.compile(r"AKIA[A-Z0-9]{16}")),
        ("ASIA", _key("ASIA", r"(?=[A-Z]{0,15}\d)[A-Z0-9]{16}\b")),
        ("AIza", _key("AIza", r"[\w-]{35,}")),
    ],
    "J": [("eyJ", _key("eyJ", r"[\w-]{4,}\.[\w-]{2,}\.[\w-]*(?:\.[\w-]+\.[\w-]+)?", word=r"\w-"))],
    "9": [("ya29.", _key(r"ya29\.", r"[\w.-]{19,}[\w-]"))],
}

_BEARER = re.compile(r"(earer|EARER)(?<=[Bb].....)(?:[ \t]+|%20)([\w.~+/|:%-]*[\w~+/-]=*)", re.ASCII)
_WORD = re.compile(r"[A-Za-z][a-z]{0,18}(?:[-/][a-z]{1,12})?|[A-Z]{1,12}|[\d.-]{1,5}")
_URL_PASSWORD = re.compile(
    r"""(:(?://|\\/\\/)[^\s/:"'<>\[]*:)(?!\d+[\\/?#,;'])(?:[^\s/"<>]+|[^\s@"<>]{1,128})@"""
)

# Scripts that put spaces between words. In others an address has no visible start, so theirs count only
# right beside the "@".
_LETTER = r"A-Za-z\u00c0-\u024f\u0370-\u052f"
_DOMAIN = (
    rf"(?:(?:[\w-]|\\u[0-9a-f]{{4}}){{1,63}}\.){{1,8}}?"
    rf"(?:[{_LETTER}0-9-]{{1,63}}\.){{0,8}}(?:[{_LETTER}]{{2,63}}|(?:[^\W\d_]|\\u[0-9a-f]{{4}}){{2,6}})"
)
_AT = [(sign, re.compile(re.escape(sign) + _DOMAIN)) for sign in ("@", "%40", "\\u0040")]
_LOCAL_BACKWARDS = re.compile(
    rf"(?:[0-9a-f]{{3}}[3-9a-d]u\\)+|(?:[0-9a-f]{{3}}0u\\|[{_LETTER}0-9._%+'-])+|\w+"
)
_LONGEST_LOCAL = 256
_JSON_ESCAPE = re.compile(r"[nrt]|u\w{4}")
_NO_ADDRESS = re.compile(r"git@[\w.-]+[:/]|\w+@self\.|[\w.-]+@\d+x\.(?:png|jpe?g|gif|webp|svg)")

# In a short string, one search for all the clues is quicker than a search for each.
_SHORT = 80
_CLUES = [
    "earer",
    "EARER",
    *(sign for sign, _ in _AT),
    *(clue for keys in _KEYS.values() for clue, _ in keys),
]
_CLUE = re.compile("|".join(map(re.escape, _CLUES)))


def default_redactor(value: Any) -> Any:
    """Return a copy of `value` with emails and credentials masked, in dict keys too.

    Strings, dicts, lists and tuples are copied; anything else is returned as it is.
    """
    return masked(value, Memo())


class Memo(dict[str, str]):
    """Each string, masked. A run's prompt repeats in every round, and is read only once."""

    def __missing__(self, text: str) -> str:
        clean = self[text] = text if len(text) < _SHORT and not _CLUE.search(text) else mask_text(text)
        return clean


def masked(value: Any, memo: Memo) -> Any:
    if isinstance(value, dict):
        result = {**value}
        renamed = False
        for key, item in value.items():
            if type(key) is not str or memo[key] != key:
                renamed = True
            if type(item) is str:
                if (clean := memo[item]) is not item:
                    result[key] = clean
            elif type(item) not in _SCALARS:
                result[key] = masked(item, memo)
        return _with_masked_keys(result, memo) if renamed else result
    if isinstance(value, list):
        return [masked(item, memo) for item in value]
    if isinstance(value, str):
        return memo[value]
    if isinstance(value, tuple):
        return tuple(masked(item, memo) for item in value)
    return value


def _with_masked_keys(entries: dict[Any, Any], memo: Memo) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, item in entries.items():
        name = masked(key, memo)
        if name is not key and name != key:
            name = unused_key(name, entries, result) if isinstance(name, str) else (*name, len(result))
        result[name] = item
    return result


def mask_text(text: str) -> str:
    if "@" in text and ("://" in text or ":\\/" in text):
        text = _URL_PASSWORD.sub(rf"\1{KEY}@", text)
    if "earer" in text or ("E" in text and "EARER" in text):
        text = _BEARER.sub(_bearer, text)
    for character, patterns in _KEYS.items():
        if character in text:
            for clue, pattern in patterns:
                if clue in text:
                    text = pattern.sub(KEY, text)
    for sign, pattern in _AT:
        if sign[0] in text and sign in text:
            text = _mask_emails(text, pattern)
    return text


def _bearer(match: re.Match[str]) -> str:
    """Mask the token, but not the word after "the bearer" in a sentence."""
    before = match.string[max(0, match.start() - 24) : match.start()].lower()
    if _WORD.fullmatch(match[2]) and "authorization" not in before:
        return match[0]
    return f"{match[1]} {KEY}"


def _mask_emails(text: str, at: re.Pattern[str]) -> str:
    """Find each "@domain", and read the name backwards from it: forwards, every letter might start one."""
    pieces: list[str] = []
    done = 0
    for domain in at.finditer(text):
        end = domain.start()
        local = _LOCAL_BACKWARDS.match(text[max(done, end - _LONGEST_LOCAL) : end][::-1])
        start = end - len(local[0].rstrip(".'")) if local else end
        if start and text[start - 1] == "\\" and (escape := _JSON_ESCAPE.match(text, start, end)):
            start = escape.end()  # Inside JSON text, the "n" of "\n" is no part of the name.
        if not text[start:end].strip("+-._%'") or _NO_ADDRESS.match(text, start):
            continue
        pieces += (text[done:start], EMAIL)
        done = domain.end()
    return "".join([*pieces, text[done:]]) if pieces else text
