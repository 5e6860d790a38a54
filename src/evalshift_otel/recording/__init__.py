"""The machinery behind `capture`. Only `steps` and `model_calls` import OpenTelemetry."""
