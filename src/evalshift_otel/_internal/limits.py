"""Bounds on memory and waiting. Each is far above real use; docs/reliability.md says what happens past it."""

MIB = 2**20

OPEN_RUNS = 10_000
OPEN_BYTES = 512 * MIB
SPANS_PER_RUN = 10_000
BYTES_PER_RUN = 32 * MIB  # The CLI skips larger objects in a bucket.
MEMORY_PER_RUN = 4 * BYTES_PER_RUN  # One emoji makes Python hold a whole text at four bytes a character.
DEPTH = 100  # The CLI cannot write a case nested deeper than 255.
RESPONSE_BYTES = 64 * MIB

WAITING_RUNS = 10_000
WAITING_BYTES = 256 * MIB
SILENCE_SECONDS = 300.0
STRAGGLER_SECONDS = 600.0
LOOP_WAIT_SECONDS = 0.05
EXIT_SECONDS = 10.0

REMEMBERED = 10_000
TEXT_REPLIES = 4_000
HISTORY_BYTES = 128 * MIB
DUPLICATES = 50_000
