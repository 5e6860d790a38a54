"""Email addresses."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evalshift_otel_exporters.masking.finders.found import Found, Kind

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


def find(text: str) -> Iterator[Found]:
    """Find each "@domain", and read the name backwards from it: forwards, every letter might start one."""
    done, at = 0, -1
    while (at := text.find("@", at + 1)) >= 0:
        if not (domain := _AT_DOMAIN.match(text, at)):
            continue
        backwards = _NAME_BACKWARDS.match(text[max(done, at - _LONGEST_NAME) : at][::-1])
        name = backwards[0][::-1] if backwards else ""
        name = name if name.isalnum() else _BEFORE_NAME.sub("", name, count=1)
        start = at - len(name)
        if not name.strip("_%") or _OTHER_USE.match(text, start):
            continue
        if text[start - 1] == ":" and _USER_IN_URL.search(text, max(0, start - _LONGEST_NAME), start):
            continue
        end = domain.end()
        if domain[1].lower() not in _USUAL_ENDINGS:
            if _OTHER_ENDING.match(text, domain.start(1)):
                continue
            if sentence := _NEXT_SENTENCE.search(text, at, end):
                end = sentence.start(1)
        done = end
        yield Found(start, end, Kind.EMAIL)
