"""`evalshift-otel gate`."""

from __future__ import annotations

import json
import os
import signal
import traceback
from typing import Annotated

from typer import BadParameter, Exit, Option

from evalshift_otel.settings.environment import parse_share

_STATUS = {"pass": 0, "fail": 1, "cannot tell": 3}


def _share(text: str) -> float:
    if not 0 <= (share := parse_share(str(text).strip())) < 1:
        raise BadParameter("Give a share below 1, such as 0.05 or 5%.")
    return share


def command(
    to: Annotated[str, Option(metavar="MODEL", help="The candidate, such as openai/gpt-5-mini.")],
    from_: Annotated[str | None, Option("--from", metavar="MODEL", help="Today's model.")] = None,
    suite: Annotated[str | None, Option(metavar="NAME", help="By default, each suite.")] = None,
    judge: Annotated[str | None, Option(metavar="MODEL", help="For prose. By default today's model.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="FIELD", help="A field to leave out.")] = None,
    tolerate: Annotated[float, Option(metavar="SHARE", parser=_share, help="Cases that may be lost.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Replay the captures on today's model and on a candidate, and say whether the candidate can take over.

    Exits with 0 for a pass, 1 for a fail, 3 if it cannot tell, and 2 for a fault of usage or set-up.
    """
    from evalshift_otel.cli import sample, terminal
    from evalshift_otel.cli.gate import models, report, run

    # Our files and the CLI's are owner-only. A cancelled job, like Ctrl-C, stops the CLI and removes them.
    umask, on_term = os.umask(0o077), signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 2
    try:
        with sample.opened(suite) as base:
            result = run.gate(base, to, from_, suite, judge, ["confidence", *(ignore or ())], tolerate)
        terminal.publish(report.lines_of(result), json.dumps(result, indent=2) if as_json else None)
        status = _STATUS[result["verdict"]]
    except KeyboardInterrupt:
        terminal.complain("Stopped, with no verdict.")
        status = 130
    except (models.SetupError, OSError) as error:
        terminal.complain(str(error))
    except Exception:  # Python would exit with 1, which means that the candidate failed.
        traceback.print_exc()
    finally:
        os.umask(umask)
        signal.signal(signal.SIGTERM, on_term)
    raise Exit(status)
