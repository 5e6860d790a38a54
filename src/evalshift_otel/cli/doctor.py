"""`evalshift-otel doctor`."""

from __future__ import annotations

import typer


def command() -> None:
    """Show the settings in force here, and whatever would keep a run from being captured.

    Run it in the application's environment and folder. Exits with 1 if nothing would be written,
    however the application is started.
    """
    import logging

    from rich.text import Text

    from evalshift_otel._internal import outcomes
    from evalshift_otel.cli import checkup
    from evalshift_otel.cli.terminal import MARKS, console, hanging, plain

    outcomes.log.addHandler(logging.NullHandler())  # The logger's warnings are among the findings.
    out = console()
    for name, value, source in checkup.settings_in_force():
        style = "dim" if source == "default" else ""
        hanging(out, plain(f"{name:26}{source:13}", style), plain(value, style))
    out.print("A call to configure() in the application beats these.\n", style="dim")

    findings = list(checkup.findings())
    for level, text, fix, shell in findings:
        hanging(out, Text.assemble(MARKS[level], " "), plain(text))
        if fix:
            hanging(out, Text("  Fix: ", "bold"), plain(fix))
        if shell:
            out.print(plain(f"       {shell}"), soft_wrap=True)  # One line can be copied.
    raise typer.Exit(1 if any(finding.level == "problem" for finding in findings) else 0)
