"""Email addresses and secrets, which show what they are by their form."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from evalshift_otel_exporters.masking.finders.kinds import Found, Kind

# Scripts that put spaces between words. In others an address has no visible start, so theirs count only
# right beside the "@".
_LETTER = r"A-Za-z\u00c0-\u024f\u0370-\u052f"
_AT_DOMAIN = re.compile(
    rf"@(?:[\w-]{{1,63}}\.){{1,8}}?(?:[{_LETTER}0-9-]{{1,63}}\.){{0,8}}([{_LETTER}]{{2,63}}|[^\W\d_]{{2,6}})"
)
_NAME_BACKWARDS = re.compile(rf"[{_LETTER}0-9._%+'-]+|\w+")
_LONGEST_NAME = 256
# Words run into an address: "is...ada@", "d'ada@", "_ada@acme.com_", "ada@acme.com.Thanks".
_BEFORE_NAME = re.compile(r"(?:.*\.{3}(?=.*[^\W_]))?[_.'+-]*(?:(?:[dl]|qu)'(?=[a-z]))?", re.IGNORECASE)
_NEXT_SENTENCE = re.compile(r"\.(?:(?:com|org|net|edu|gov)(?=\.[a-z]{3})|[a-z]+(?=\.[A-Z][a-z]*$))(\.[^.]+)$")

_USUAL_ENDINGS = frozenset({"com", "org", "net", "edu", "gov", "io", "co", "uk", "de"})
_OTHER_ENDING = re.compile(
    r"[a-z]+[A-Z]\w*|\w+[(\[_]"  # Code that multiplies matrices: `q@k.mT`, `x@w.transpose(0, 1)`.
    r"|(?:weights?|bias|shape|data|grad|values"
    r"|service|socket|timer|mount|slice|scope|target"  # Instances of systemd units.
    r"|png|jpe?g|gif|webp|svg|js|css|json|txt|html|patch|tgz)\b"
)
_OTHER_USE = re.compile(r"git@[\w.-]+[:/]|[^@]+@(?:self\.|v?\d+\.\d+\.)")
_USER_IN_URL = re.compile(r"://[^\s/:@]*:$")

_KEY = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?: sk- | gsk_ | xai- | pplx- | csk- | nvapi- | tvly- | lsv2_ | ls__ | pcsk_ | tgp_v1_ | ABSK
          | gh[pousr]_ | github_pat_ | gl(?:pat|ptt|dt|rt|cbt|oas|soat)- | pypi- | dckr_pat_ | do[opr]_v1_
          | xox[a-z](?:\.xox[a-z])?- | xapp- | GOCSPX- | shp(?:at|ca|pa|ss)_ | sbp_ | ntn_ | ATATT | PMAK-
          | sntry[su]_ | gl(?:sa|c)_ | hv[sb]\. | dp\.(?:st|pt|sa)\. | pul- | AGE-SECRET-KEY-
        ) (?P<body>[\w-]{15,})
      | (?: hf_ | npm_ | r8_ | jina_ | e2b_ | secret_ | pylf_v\d_[a-z]{2}_ )
        (?P<long_body>[A-Za-z0-9][\w-]{29,})
      | [srp]k_(?:live|test)_ (?=[a-z]*[A-Z0-9]) [A-Za-z0-9]{10,}
      | whsec_ [A-Za-z0-9+/=]{20,}
      | (?:AKIA|ASIA(?=[A-Z]{0,15}\d)) [A-Z0-9]{16}
      | AIza [\w-]{35,}
      | ya29\. [\w.-]{19,}[\w-]
      | (?:dapi|fc-) [0-9a-f]{32} \b
      | SG\. [\w-]{22} \. [\w-]{43}
      | \d{8,10} :AA [\w-]{33}                                             # A Telegram bot.
      | (?<![_-]) eyJ [\w-]{4,} \. [\w-]{2,} \. [\w-]* (?: \.[\w-]+ \.[\w-]+ )?    # A JWT.
      | [a-z]{2,12} [_-] (?:sk|pat|api|key|secret|token) [_-]              # Any service's, if it says so.
        (?=[a-z]{0,40}[A-Z0-9]) (?=[A-Z0-9]{0,40}[a-z]) (?P<any_body>[A-Za-z0-9]{24}[\w-]*)
    )""",
    re.ASCII | re.VERBOSE,
)
_WORD = re.compile(r"(?:[A-Z]?[a-z]{2,15}(?![a-z]))+\d{0,4}|[A-Z]{1,12}|\d{1,8}|[A-Za-z0-9]{0,3}")

# A key is, or holds, a long run of these characters, and prose has none: so only such runs are looked at.
_KEY_CHARACTERS = (string.ascii_lowercase + "0_-.:").encode()
_RUNS = bytes(ord("x") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_SHORTEST_RUN = b"x" * 18
_LONGEST_KEY = 16_384

_PRIVATE_KEY = re.compile(
    r"-----BEGIN[A-Z0-9 ]{0,30} PRIVATE KEY(?: BLOCK)?-----"
    r"""(?:(?:[^-\0"]|-(?!----)){0,20000}-----END[A-Z0-9 ]{0,50}-----"""
    r"|(?:\s{0,40}[\w+/=]{16,})*)",  # The second is a key that was cut.
    re.ASCII,
)
_IN_URL = re.compile(
    r""":(?:
        // [^\s\0/:"'<>\[]*: (?!\d+[\\/?\#,;']) ([^\s\0/"<>]+|[^\s\0@"<>]{1,128}) @    # A password.
      | //hooks\.slack\.com/[a-z]+/ ([\w/]{20,})
      | //discord(?:app)?\.com/api/webhooks/ (\d+/[\w-]{20,})
      | ([^\s\0:"']{1,128}) @tcp\(                  # Go's, for MySQL.
      | thin:\w{1,128}/ ([^\s\0@"']{1,128}) @       # Oracle's.
    )""",
    re.VERBOSE,
)


def addresses(text: str) -> Iterator[Found]:
    """Find each "@domain", and read the name backwards from it: forwards, every letter might start one."""
    done = 0
    for domain in _AT_DOMAIN.finditer(text) if "@" in text else ():
        at, end = domain.span()
        backwards = _NAME_BACKWARDS.match(text[max(done, at - _LONGEST_NAME) : at][::-1])
        name = backwards[0][::-1] if backwards else ""
        name = name if name.isalnum() else _BEFORE_NAME.sub("", name, count=1)
        start = at - len(name)
        if not name.strip("_%") or _OTHER_USE.match(text, start):
            continue
        if text[start - 1] == ":" and _USER_IN_URL.search(text, max(0, start - _LONGEST_NAME), start):
            continue
        if domain[1].lower() not in _USUAL_ENDINGS:
            if _OTHER_ENDING.match(text, domain.start(1)):
                continue
            if sentence := _NEXT_SENTENCE.search(text, at, end):
                end = sentence.start(1)
        done = end
        yield Found(start, end, Kind.EMAIL)


def secrets(text: str, outline: bytearray) -> Iterator[Found]:
    runs, end = outline.translate(_RUNS), 0
    while (start := runs.find(_SHORTEST_RUN, end)) >= 0:
        end = runs.find(b" ", start)  # The NUL after a text ends its last run.
        # A run longer than any key is data, and is read only at its start.
        while first := _KEY.search(text, start, min(end, start + _LONGEST_KEY)):
            key = _KEY.match(text, first.start()) or first  # It may go on past the run, in base64.
            start, end = key.end(), max(key.end(), end)
            if not (key.lastgroup and is_words(key[key.lastgroup])):
                yield Found(*key.span(), Kind.SECRET)
    if "-" in text and "-----BEGIN" in text:
        yield from (Found(*key.span(), Kind.SECRET) for key in _PRIVATE_KEY.finditer(text))
    for url in _IN_URL.finditer(text) if ":" in text else ():
        if not is_placeholder(url[url.lastindex or 0]):
            yield Found(*url.span(url.lastindex or 0), Kind.SECRET)


def is_words(text: str) -> bool:
    """Whether this is a name such as `1234-fix-login`, rather than something random."""
    return all(map(_WORD.fullmatch, re.split(r"[-_./]", text)))


_PLACEHOLDER = re.compile(
    r"""[\W_]* | x+ | .{1,2} | -?\d+\.\d+ | -\d+
      | \$\{.*\} | \$\(.*\) | \$(?-i:[A-Z_][A-Z_0-9]*|[a-z_]+) | \{.*\} | <.*> | %\w+%    # To fill in.
      | (?:%(?:\(\w+\))?s\W?)+ | https?://.* | (?-i:(?:[A-Z]+_)+(?:KEY|KEY_ID|TOKEN|SECRET|PASSWORD))
      | (?:your|my)[-_ ] [a-z_ -]* (?:key|token|secret|pass(?:word|wd)?|pwd?|here|id)
      | .*(?:\.\.\.|\*\*\*|…).* | [\[_]*(?:redacted|masked|hidden)[a-z_\]]*
      | true|false|null|none|nil|undefined|yes|required|optional|missing|invalid|expired|unknown|empty
      | string|str|bytes|number|integer|int|boolean|bool|object|array|any|text|function
      | user|assistant|system|tool|pass(?:word|wd)?|token|(?:api[-_ ]?)?key
      | bearer|basic|auth(?:entication)?""",
    re.IGNORECASE | re.VERBOSE,
)
_LONGEST_PLACEHOLDER = 80


def is_placeholder(value: str) -> bool:
    """Whether this only stands where a secret would: a variable, a type, or a word of the format."""
    return len(value) <= _LONGEST_PLACEHOLDER and _PLACEHOLDER.fullmatch(value) is not None
