"""The `evalshift-otel` command. Each subcommand is a module or package with a function `command`."""

from __future__ import annotations

import io
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from evalshift_otel import __version__

_MODULES = ("gate", "doctor", "check", "list_", "show", "import_", "serve", "erase")
_EXTRA = ("typer", "rich", "yaml", "starlette", "uvicorn", "opentelemetry.proto")


def main() -> None:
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

    def show_version(asked: bool) -> None:
        if asked:
            print(f"evalshift-otel {__version__}")
            raise typer.Exit

    @app.callback()
    def options(
        version: bool = typer.Option(False, "--version", callback=show_version, help="Show the version."),
    ) -> None:
        """Typer takes the options that precede a subcommand from this signature."""
        if sys.argv[1:2] != ["serve"]:  # That command stores them instead.
            import_module(f"{__name__}.serve").delete_expired_spans()

    for module in _MODULES:
        app.command(module.rstrip("_"))(import_module(f"{__name__}.{module}").command)
    app()
