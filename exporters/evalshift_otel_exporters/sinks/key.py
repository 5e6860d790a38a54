"""The key from which stand-ins are made. Whoever has it can test a guess, so it goes nowhere else."""

from __future__ import annotations

import hmac
import math
import os
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress

from evalshift_otel._internal import lifecycle
from evalshift_otel._internal.bounded import Recent
from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel.settings.configuration import settings
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.off_loop import OffLoop

_KEY_OF_THIS_PROCESS = os.urandom(32)
_REREAD_SECONDS = 5


def key_path(base: str) -> str:
    """The key is beside `captures/` rather than in it, since that folder gets shared and copied."""
    return os.path.join(base, "keys", "mask.key")


def stored_key(base: str) -> bytes:
    """The base folder's key, or b"" if it has none that we can read."""
    with ignoring(OSError), open(key_path(base), "rb", buffering=0) as file:
        return file.read(4096).removeprefix(BOM_UTF8).strip()
    return b""


_disk = OffLoop()
_keys: Recent[str, tuple[bytes, float]] = Recent(16)
"""Each base folder's key, and when it was read. Another process may delete the folder and make it anew."""
lifecycle.after_fork(_disk.after_fork)


def shared_key(base: str) -> bytes:
    """The key of all processes that use `base`, made on first use. Failing that, one for this process.

    While the disk hangs, an event loop goes on with the last key, or with the one that it is making.
    """
    key, when = _keys.get(base) or _keys.setdefault(base, lambda base: (_new_key(), -math.inf))
    if time.monotonic() - when >= _REREAD_SECONDS and not _disk.is_stalled:
        new = key if when == -math.inf else _new_key()
        _disk.do(lambda: _keys.put(base, (_read_or_create(base, new), time.monotonic())), 0)
    return (_keys.get(base) or (key,))[0]


def _new_key() -> bytes:
    return os.urandom(32).hex().encode()


def _read_or_create(base: str, new: bytes) -> bytes:
    if key := stored_key(base):
        return key
    with ignoring(OSError):
        _create(key_path(base), new)
    if key := stored_key(base):
        return key
    warn_once(
        "The masking key, keys/mask.key under EVALSHIFT_DIR, can be neither read nor made, so this process "
        "uses one of its own. Its captures are valid, but other processes give the same values other "
        "stand-ins. Set EVALSHIFT_MASK_KEY."
    )
    return _KEY_OF_THIS_PROCESS


def hidden_conversation(key: bytes, conversation_id: str) -> str:
    """Both the id and the folder of a conversation whose own id is masked."""
    message = f"conversation {conversation_id}".encode(errors="replace")
    return f"conv_{hmac.digest(key, message, 'sha256').hex()[:16]}"


def _create(path: str, key: bytes) -> None:
    """Of processes that race, the first wins, and none sees half a key."""
    atomic.make_private_folder(os.path.dirname(path))
    draft = f"{path}.{os.urandom(8).hex()}"
    atomic.write_file(draft, key + b"\n", mode=0o600)
    try:
        with ignoring(OSError):
            os.link(draft, path)
        if not os.access(path, os.F_OK):  # The file system has no hard links.
            os.rename(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def key_for(base: str, key_in: Callable[[str], bytes] = stored_key) -> bytes:
    """The key that the settings give, or else the one that `key_in` finds in the folder `base`."""
    return given.secret if (given := settings().mask_key) else key_in(base)
