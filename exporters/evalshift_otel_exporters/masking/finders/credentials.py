"""Secrets that show what they are by their form."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from evalshift_otel_exporters.masking.finders.found import Found, Kind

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


def find(text: str, outline: bytearray) -> Iterator[Found]:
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
