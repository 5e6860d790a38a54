"""The values of `EVALSHIFT_MASK_KEY` and `EVALSHIFT_REDACT`."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import Any

from evalshift_otel._internal.guard import pass_on_if_hosts
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.model.protocols import Redactor


class MaskKey:
    """It does not show itself when printed, so the settings can be."""

    def __init__(self, text: str) -> None:
        self.secret = text.encode(errors="surrogateescape")

    def __repr__(self) -> str:
        return "(hidden)"


class NamedRedactor:
    """`package.module:function`. It is imported on first use, when the application has set up its paths."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._function: Redactor | None = None
        self._lasting_fault: str | None = None

    def __repr__(self) -> str:
        return self._name

    def __call__(self, value: Any) -> Any:
        try:
            function = self.load()
        except ImportError as error:
            warn_once(f"{error} Nothing is written until that is mended.")
            raise
        return function(value)

    def load(self) -> Redactor:
        """Raises `ImportError`, with a message for the user."""
        fault = self._lasting_fault if self._function or self._lasting_fault else self._import()
        if self._function is None:
            raise ImportError(
                f"EVALSHIFT_REDACT={self._name} cannot be loaded ({fault}). "
                "It should be package.module:function, in a module that is installed or on PYTHONPATH."
            )
        return self._function

    def _import(self) -> str | None:
        """Returns what is wrong, if anything."""
        name = _without_second_main(self._name)
        try:
            found = pkgutil.resolve_name(name)
        except (Exception, SystemExit) as error:
            if not isinstance(error, SystemExit):  # As from a script that parses its arguments on import.
                pass_on_if_hosts(error)
            fault = (
                f"no module {error.name}" if isinstance(error, ModuleNotFoundError) else type(error).__name__
            )
            # A module that failed is not run again. One that is half imported may yet define the function.
            self._lasting_fault = None if name.partition(":")[0] in sys.modules else fault
            return fault
        self._function = found if callable(found) else None
        return None if self._function else "not a function"


def _without_second_main(name: str) -> str:
    """Importing the running script by its name would run the application a second time."""
    module, _, function = name.partition(":")
    main = sys.modules.get("__main__")
    spec = getattr(main, "__spec__", None)
    running = spec.name if spec else Path(getattr(main, "__file__", None) or "").stem
    return f"__main__:{function}" if module == running else name
