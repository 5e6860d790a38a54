"""What `evalshift capture sync --rounds all` (CLI 1.6) will make of a folder, worked out without the CLI."""
