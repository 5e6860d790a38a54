"""From records to runs. Nothing here reads a clock, a file or a span; docs/captures.md gives the rules."""
