"""Options on a command line that take a secret, known by their names or by their program."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from evalshift_otel_exporters.masking.finders.label_names import Label, label_of

_OPTION = re.compile(rb"""-(?<![^\s\0"'`]-)-?[a-z][\w.-]{0,47}""")
_GAP = r"""(?: |\\{0,7}["'],\s{0,40}(?=\\{0,7}["']))"""  # The second is in a list of arguments.
_SPACED = _GAP + (
    r"""(?![\\"']{0,8}-|[A-Za-z]{1,5}[.,:]?(?!\S)|id=|type="""  # Another option, a short word, a reference.
    r"|(?:option|argument|parameter|switch|instead)s?\b)"
)
_TO_VALUE = re.compile(_SPACED)
_WORD_IN_A_SENTENCE = re.compile(r"[A-Za-z][a-z]{0,40}(?:[.,:](?!\S)| [^-|&>\\])")
_OPTION_BEFORE = re.compile(r" --?\w[\w-]*[ =](?!and |or )\S+ $")
_LONGEST_OPTION = 100
_TAKES_NO_VALUE = ("--no-", "--ask-")
_NO_PORTS = r"(?!\S{1,40}:\d+\b)"
_USER = rf"""(?:-[A-Za-z]{{0,4}}?[uU]|--(?:proxy-)?user=?){_GAP}?[\\'"]{{0,8}}"""
_LOGINS = r"(?:docker|podman|buildah|skopeo|nerdctl|registry|az|oc|cf)\W{1,8}login"
_USES = (
    (r"mysql\w*|mariadb[\w-]*|7z\w?", rf"-p(?!\s|rint|(?:erm|ath|rune)\b){_NO_PORTS}", Label.PASSWORD),
    (rf"(?<!ssh )mongo\w*|{_LOGINS}", rf"-p{_SPACED}(?!\d{{1,5}}\s){_NO_PORTS}", Label.PASSWORD),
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


def find(text: str, outline: bytearray) -> Iterator[tuple[int, Label]]:
    """Where the value of each such option starts, and what it is."""
    unnamed = []
    for option in _OPTION.finditer(outline):
        start, end = option.span()
        if _ANY_LEAD.match(text, start):
            unnamed.append(start)
        gap = _TO_VALUE.match(text, end)
        if gap and (label := _label(text[start:end])) and not _is_mention(text, start, gap.end()):
            yield gap.end(), label
    for programs, pattern, label in _USES if unnamed else ():
        leads = list(filter(None, map(partial(re.compile(pattern).match, text), unnamed)))
        for command in re.finditer(_COMMAND % {"name": programs}, text) if leads else ():
            first, last = (bisect_left(leads, place, key=re.Match.start) for place in command.span())
            yield from ((lead.end(), label) for lead in leads[first:last])


def _is_mention(text: str, option: int, value: int) -> bool:
    """Whether a sentence names the option and goes on, as in "then --password overrides it"."""
    goes_on = _WORD_IN_A_SENTENCE.match(text, value) is not None
    return goes_on and not _OPTION_BEFORE.search(text, max(0, option - _LONGEST_OPTION), option)


def _label(option: str) -> Label | None:
    label = None if option.startswith(_TAKES_NO_VALUE) else label_of(option)
    # After `--secret` or `--private-key`, a plain word is the name of one.
    return Label.PASS if label is Label.PASSWORD and "pass" not in option.lower() else label
