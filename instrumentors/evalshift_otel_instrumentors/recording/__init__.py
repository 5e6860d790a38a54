"""The machinery behind `capture`. What needs OpenTelemetry is reached through `entry`."""
