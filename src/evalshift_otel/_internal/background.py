"""Our threads. Each is started for some work, and ends when there is none left or when it is dismissed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from evalshift_otel._internal.guard import pass_on_if_hosts

_DISMISSAL_SECONDS = 10.0

_running: set[threading.Thread] = set()


def start(name: str, work: Callable[[], object]) -> bool:
    """Run `work` on a new thread. False if none can be started, as at exit."""

    def run() -> None:
        try:
            work()
        finally:
            _running.discard(thread)

    thread = threading.Thread(target=run, name=f"evalshift-{name}", daemon=True)
    _running.add(thread)
    try:
        thread.start()
    except RuntimeError as error:
        pass_on_if_hosts(error)
        if "release" in str(error) and error.__context__:
            # What the application's signal handler raised amid `Event.wait`, which then trips over its lock.
            raise error.__context__ from None
        _running.discard(thread)
        return False
    return True


def dismissed() -> bool:
    """Whether the calling thread should end, and leave its work to the next that is started."""
    return threading.current_thread() not in _running


def dismiss_all() -> None:
    """End our threads, and wait for that."""
    threads, deadline = _running.copy(), time.monotonic() + _DISMISSAL_SECONDS
    _running.clear()
    for thread in threads:
        if thread.is_alive():
            thread.join(max(0.0, deadline - time.monotonic()))
