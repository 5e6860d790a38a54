"""What `serve` does: OTLP requests become captures."""
