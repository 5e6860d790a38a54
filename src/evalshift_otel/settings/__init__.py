"""The gate, the environment, and what `configure()` has set."""
