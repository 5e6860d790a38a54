"""Options on a command line that take a secret, known by their names or by their program."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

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


class _Use(NamedTuple):
    """What some programs mean by an option whose name says nothing."""

    programs: str
    lead: str
    """A pattern from the start of the option to the secret."""
    label: Label = Label.PASSWORD


_NO_PORTS = r"(?!\S{1,40}:\d+\b)"
_USER = rf"""(?:-[A-Za-z]{{0,4}}?[uU]|--(?:proxy-)?user=?){_GAP}?[\\'"]{{0,8}}"""
_LOGINS = r"(?:docker|podman|buildah|skopeo|nerdctl|registry|az|oc|cf)\W{1,8}login"
_USES = (
    _Use(r"mysql\w*|mariadb[\w-]*|7z\w?", rf"-p(?!\s|rint|(?:erm|ath|rune)\b){_NO_PORTS}"),
    _Use(rf"mongo\w*|{_LOGINS}", rf"-p{_SPACED}(?!\d{{1,5}}(?!\S)){_NO_PORTS}"),
    _Use("sshpass", rf"(?:(?<=sshpass )|(?<=sshpass., .))-p(?:{_SPACED}|(?!\s))"),  # The rest is ssh's.
    _Use("(?:redis|valkey)-cli", f"-a{_SPACED}"),
    _Use(r"sqlcmd|mosquitto_\w+|(?:un)?zip", f"-P{_SPACED}"),
    _Use(r"ldap\w+", f"-w{_SPACED}"),
    _Use("curl", rf"""{_USER}[\w.@+/-]{{1,256}}:(?=[^\s\\'"])"""),
    _Use("curl", rf"""{_USER}(?=[\w-]{{1,256}}:(?![^\s\\'"]))""", Label.TOKEN),
    _Use("curl", f"-b{_GAP}", Label.COOKIE),
)
_ANY_LEAD = re.compile("|".join(use.lead for use in _USES))
_QUOTED = re.compile(r""""[^"\0]*"|'[^'\0]*'""")
_ENDS_A_COMMAND = re.compile(r"[|;&\0]|(?<![\\ ])\n(?![ \t-])")
_LONGEST_COMMAND = 1024


def find(text: str, outline: bytearray) -> Iterator[tuple[int, Label]]:
    """Where the value of each such option starts, and what it is."""
    commands = _Commands(text)
    for option in _OPTION.finditer(outline):
        start, end = option.span()
        if _ANY_LEAD.match(text, start):
            yield from commands.secrets_at(start)
        gap = _TO_VALUE.match(text, end)
        if gap and (label := _label(text[start:end])) and not _is_mention(text, start, gap.end()):
            yield gap.end(), label


def _is_mention(text: str, option: int, value: int) -> bool:
    """Whether a sentence names the option and goes on, as in "then --password overrides it"."""
    goes_on = _WORD_IN_A_SENTENCE.match(text, value) is not None
    return goes_on and not _OPTION_BEFORE.search(text, max(0, option - _LONGEST_OPTION), option)


def _label(option: str) -> Label | None:
    label = None if option.startswith(_TAKES_NO_VALUE) else label_of(option)
    # After `--secret` or `--private-key`, a plain word is the name of one.
    return Label.PASS if label is Label.PASSWORD and "pass" not in option.lower() else label


class _Commands:
    """Looks back from options, which come in order, for their programs. No text is searched twice."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._searched: dict[_Use, tuple[int, int | None]] = {}
        """For each use: how far the text was searched, and where its program's name last ended."""

    def secrets_at(self, option: int) -> Iterator[tuple[int, Label]]:
        for use in _USES:
            if (lead := re.compile(use.lead).match(self._text, option)) and self._is_in_command(use, option):
                yield lead.end(), use.label

    def _is_in_command(self, use: _Use, option: int) -> bool:
        done, program = self._searched.get(use, (0, None))
        earliest = max(0, option - _LONGEST_COMMAND)
        names = re.compile(rf"""(?:(?<![\w./-])|(?<=bin/)|(?<=\./))(?:{use.programs})(?=[\s\\"'])""")
        for name in names.finditer(self._text, max(done, earliest), option):
            program = name.end()
        self._searched[use] = option, program
        if program is None or program < earliest:
            return False
        return not _ENDS_A_COMMAND.search(_QUOTED.sub("", self._text[program : option + 1]))
