"""The key from which stand-ins are made. Whoever has it can test a guess, so it goes nowhere else."""

from __future__ import annotations

import hmac
import os
import time
from codecs import BOM_UTF8
from functools import lru_cache

from evalshift_otel._internal.guard import ignoring
from evalshift_otel._internal.outcomes import warn_once
from evalshift_otel_exporters.sinks import atomic
from evalshift_otel_exporters.sinks.private import make_private_folder

_KEY_OF_THIS_PROCESS = os.urandom(32)
_REREAD_SECONDS = 5


def key_path(base: str) -> str:
    """Beside `captures/` rather than in it, since that folder gets shared and copied."""
    return os.path.join(base, "keys", "mask.key")


def stored_key(base: str) -> bytes:
    """The base folder's key, or b"" if it has none that we can read."""
    with ignoring(OSError), open(key_path(base), "rb", buffering=0) as file:
        return file.read(4096).removeprefix(BOM_UTF8).strip()
    return b""


def shared_key(base: str) -> bytes:
    """The key of all processes that use `base`, made on first use. Failing that, one for this process."""
    return _shared_key(base, time.monotonic() // _REREAD_SECONDS)


@lru_cache(maxsize=16)
def _shared_key(base: str, period: float) -> bytes:
    """Read again in each period, since the folder may have been deleted and made anew by another process."""
    if key := stored_key(base):
        return key
    with ignoring(OSError):
        _create(key_path(base))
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


def _create(path: str) -> None:
    """Of processes that race, the first wins, and none sees half a key."""
    make_private_folder(os.path.dirname(path))
    draft = f"{path}.{os.urandom(8).hex()}"
    atomic.write_file(draft, f"{os.urandom(32).hex()}\n".encode(), mode=0o600)
    try:
        with ignoring(OSError):
            os.link(draft, path)
        if not os.path.lexists(path):  # The file system has no hard links.
            os.rename(draft, path)
    finally:
        with ignoring(FileNotFoundError):
            os.unlink(draft)
