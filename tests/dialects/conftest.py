# These need the `emitters` group, and fail without it. `make test-emitters` runs them, by name.
collect_ignore = ["test_live.py"]
