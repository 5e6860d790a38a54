"""From spans to files: dialects, run assembly, masking and sinks."""
