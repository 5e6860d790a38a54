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

        original, live = vars(owner)[name], True

        def switched(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            return wrapper(wrapped, instance, args, kwargs) if live else wrapped(*args, **kwargs)

        def undo() -> None:
            # If another library has wrapped ours since, ours stays in place and does nothing.
            nonlocal live
            live = False
            if vars(owner)[name] is patch:
                setattr(owner, name, original)

        class Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
            """Is pickled and copied by name, as any method is. wrapt's own refuses."""

            __copy__ = __deepcopy__ = None  # type: ignore[assignment]

            def __reduce_ex__(self, protocol: Any) -> Any:
                return getattr, (owner if self._self_instance is None else self._self_instance, name)

        class FunctionWrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
            __bound_function_wrapper__ = Method

        patch = FunctionWrapper(original, switched)
        setattr(owner, name, patch)
        self.undoings.append(undo)

    def restore(self) -> None:
        while self.undoings:
            self.undoings.pop()()
