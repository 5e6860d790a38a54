"""The `evalshift-otel` command. Each subcommand is a module or package with a function `command`."""

from __future__ import annotations

import gc
import io
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from evalshift_otel import __version__

_MODULES = {
    "gate": "Say whether a candidate model can take over from today's.",
    "doctor": "Show the settings, and whatever would keep a run from being captured.",
    "check": "Say which captures give cases, why not the rest, and what they cover.",
    "list_": "List captures, one to a line.",
    "show": "Show a capture, or a whole conversation, as a timeline.",
    "import_": "Turn files of spans into captures.",
    "serve": "Receive spans and logs over OTLP, and store their runs as captures.",
    "erase": "Delete all that is stored of a conversation.",
}
_EXTRA = ("typer", "rich", "yaml", "starlette", "uvicorn", "opentelemetry.proto")


def main() -> None:
    gc.set_threshold(100_000)  # Spans and captures are many objects with few cycles, so passes find little.
    if not all(map(find_spec, _EXTRA)):
        sys.exit(
            "The evalshift-otel command needs the `cli` extra. Install the package again with it, "
            "as in: pip install '.[cli]'"
        )
    # A plugin such as Logfire's would be handed each capture that is validated, and is slow to load.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows, say, cannot take every character.
        sys.stdout.reconfigure(errors="replace")
    import typer

    app = typer.Typer(
        help="Make, check and read captures for the evalshift CLI.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # Its tracebacks show local variables, and so recorded content.
    )

    @app.callback(invoke_without_command=True)
    def options(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
        """Typer takes the options that precede a subcommand from this signature."""
        if version:
            print(f"evalshift-otel {__version__}")
            raise typer.Exit
        if asked != "serve":  # That command stores them instead.
            _delete_expired_spans()

    asked = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    for module, summary in _MODULES.items():
        name = module.rstrip("_")
        # Only the subcommand that runs is loaded. The others are there to be listed.
        command = import_module(f"{__name__}.{module}").command if name == asked else lambda: None
        app.command(name, short_help=summary)(command)
    app()


def _delete_expired_spans() -> None:
    """The unmasked spans that `serve` left must not stay on disk for good."""
    from evalshift_otel.cli.terminal import complain, counted
    from evalshift_otel.settings.environment import base_folder

    if os.path.isdir(folder := os.path.join(base_folder(), "buffer")):
        from evalshift_otel_exporters.intake.serving.journal import LIFETIME_DAYS, delete_expired

        if spans := delete_expired(folder):
            complain(f"Deleted {counted(spans, 'span')} that `serve` left {LIFETIME_DAYS} days ago.")
