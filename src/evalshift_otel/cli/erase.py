"""`evalshift-otel erase`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

_OUT_OF_REACH = (
    "Out of reach: buckets and their old versions, git's history, CI logs, your tracing backend, other "
    "machines, and the replies that `evalshift` keeps in ~/.evalshift/cache.db."
)


def command(
    conversation: Annotated[str, typer.Argument(help="The conversation's id, or its conv_… folder's name.")],
    folder: Annotated[
        Path | None,
        typer.Option("--dir", exists=True, file_okay=False, help="By default EVALSHIFT_DIR or .evalshift."),
    ] = None,
) -> None:
    """Delete a conversation's captures, with its sub-agents, its cases and whatever still waits on disk."""
    from evalshift_otel.cli import folders, terminal
    from evalshift_otel.cli.erasing import Erasure

    erasure = Erasure(conversation, folders.base(folder))
    erasure.run()
    for path in erasure.removed:
        terminal.say(f"Removed {path}")
    if counts := [terminal.counted(count, noun) for noun, count in erasure.counts.items() if count]:
        terminal.say(f"Erased {', '.join(counts)}.")
    else:
        terminal.complain(f"Nothing of {conversation} was found in {erasure.base}.")
    for problem in erasure.problems:
        terminal.complain(f"Not reached: {problem}")
    terminal.say(_OUT_OF_REACH)
    raise typer.Exit(0 if counts and not erasure.problems else 1)
