"""Wrappers on other libraries' methods that can be taken off again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes the bound method, its instance, and the call's `args` and `kwargs`."""


class Patches:
    def __init__(self) -> None:
        self.undoings: list[Callable[[], None]] = []

    def wrap(self, owner: type, name: str, wrapper: Wrapper) -> None:
        import wrapt  # No sooner, as it imports `ssl`, which the application may have yet to patch.

        original, is_live = vars(owner)[name], [True]  # wrapt asks whether it is true at each call.

        def undo() -> None:
            # If another library has wrapped ours since, ours stays in place and does nothing.
            is_live.clear()
            if vars(owner)[name] is patch:
                setattr(owner, name, original)

        class Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
            """Is pickled and copied by name, as any method is. wrapt's own refuses."""

            __copy__ = __deepcopy__ = None  # type: ignore[assignment]

            def __reduce_ex__(self, protocol: Any) -> Any:
                return getattr, (owner if self._self_instance is None else self._self_instance, name)

        class FunctionWrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
            __bound_function_wrapper__ = Method

        patch = FunctionWrapper(original, wrapper, is_live)  # type: ignore[arg-type]
        setattr(owner, name, patch)
        self.undoings.append(undo)

    def restore(self) -> None:
        while self.undoings:
            self.undoings.pop()()
