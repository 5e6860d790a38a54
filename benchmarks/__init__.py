"""Measurements. `python -m benchmarks` compares us with evalshift-sdk and with other instrumentors."""
