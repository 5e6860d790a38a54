"""LangChain and LangGraph, through their callbacks. The handler loads once capture is on."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from evalshift_otel._internal.guard import guard
from evalshift_otel._internal.patching import Patches
from evalshift_otel.settings import switch

if TYPE_CHECKING or find_spec("langchain_core"):
    from langchain_core.callbacks import BaseCallbackHandler
else:
    BaseCallbackHandler = object


class BaseHandler(BaseCallbackHandler):
    """LangChain attaches no handler of ours to a run that has one of this class already."""

    run_inline = True  # In the caller's context, and in order.
    raise_error = True  # Only the application's own exceptions, such as a timeout, leave our callbacks.


class _Attached:
    """What LangChain asks for a handler to add to each run. It expects a context variable."""

    def get(self) -> Any:
        with guard:
            return import_module(f"{__name__}.handler").ATTACHED if switch.is_on() else None
        return None


def hook(module: ModuleType, patches: Patches) -> None:
    attached = _Attached()
    module.register_configure_hook(attached, inheritable=True, handle_class=BaseHandler)

    def detach() -> None:
        module._configure_hooks[:] = [entry for entry in module._configure_hooks if entry[0] is not attached]

    patches.undoings.append(detach)
