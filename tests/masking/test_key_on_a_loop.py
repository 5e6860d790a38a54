"""An event loop does not wait for a key file that hangs."""

import asyncio
import json
import os
import threading

import pytest

from evalshift_otel import flush_captures
from evalshift_otel._internal import limits
from tests.support.recording import run


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_runs_are_masked_and_stored_while_the_key_cannot_be_read(captures, monkeypatch):
    monkeypatch.setattr(limits, "LOOP_WAIT_SECONDS", 0.05)
    path = captures.base / "keys/mask.key"
    path.parent.mkdir(parents=True)
    os.mkfifo(path)  # Opening it waits for a writer.

    async def main():
        for number in range(3):
            run(f"{number}: mail ada@example.com", conversation_id="ada@example.com")

    serving = threading.Thread(target=asyncio.run, args=(main(),))
    serving.start()
    serving.join(10)
    was_held_up = serving.is_alive()
    path.write_text("the key")
    assert not was_held_up and flush_captures()
    assert len(captures.all()) == 3 and "ada@" not in json.dumps(captures.all())
