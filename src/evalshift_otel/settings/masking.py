"""The values of `EVALSHIFT_MASK_KEY` and `EVALSHIFT_REDACT`."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import Any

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
        if self._function is not None:
            return self._function
        fault = self._lasting_fault
        if fault is None:
            try:
                found = pkgutil.resolve_name(_without_second_main(self._name))
            except (Exception, SystemExit) as error:
                fault = (
                    f"no module {error.name}"
                    if isinstance(error, ModuleNotFoundError)
                    else type(error).__name__
                )
                # A module that failed is not run again. One that is half imported may yet define it.
                if not (isinstance(error, AttributeError) and self._name.partition(":")[0] in sys.modules):
                    self._lasting_fault = fault
            else:
                if callable(found):
                    self._function = found
                    return self.load()
                fault = "not a function"
        raise ImportError(
            f"EVALSHIFT_REDACT={self._name} cannot be loaded ({fault}). "
            "It should be package.module:function, in a module that is installed or on PYTHONPATH."
        )


def _without_second_main(name: str) -> str:
    """Importing the running script by its name would run the application a second time."""
    module, _, function = name.partition(":")
    main = sys.modules.get("__main__")
    spec = getattr(main, "__spec__", None)
    running = spec.name if spec else Path(getattr(main, "__file__", None) or "").stem
    return f"__main__:{function}" if module == running else name
