"""Passwords that are everyday words, which a model also writes of its own accord.

Under `DB_PASSWORD=test`, renaming the word would make a case expect `npm SECRET_…`, which no model passes,
and would give the password away besides. So where a run uses such a word as a word, it stays in all of it.
"""

from __future__ import annotations

import re
from collections.abc import Container

_STOCK_PASSWORDS = """
    admin administrator root guest demo test testing dev local localhost default example sample dummy temp
    app api web server client database data docker users login hello welcome public private main master
    postgres postgresql mysql mariadb mongo mongodb redis oracle elastic minio rabbitmq grafana airflow
    jenkins ubuntu python django node manager support service staging production
"""
_STATES = """
    done success succeeded failed failure error changed unchanged updated reset set unset sent pending new old
    valid correct incorrect wrong weak strong enabled disabled active inactive locked present provided
    verified accepted rejected denied allowed always never
"""
EVERYDAY = frozenset(
    style(word) for word in (_STOCK_PASSWORDS + _STATES).split() for style in (str, str.title, str.upper)
)

_GIVEN_AS_A_PASSWORD = re.compile(r"passw(?:or)?d(?: is| to)?\W{1,3}$", re.IGNORECASE)


def is_used_as_a_word(word: str, text: str, labelled: Container[int]) -> bool:
    """Whether `text` has it other than as a password. `labelled` holds the places where it is one."""
    starts = (use.start() for use in re.finditer(rf"{word}(?<!\w{word})(?!\w)", text))
    return any(
        start not in labelled and not _GIVEN_AS_A_PASSWORD.search(text, max(0, start - 16), start)
        for start in starts
    )
