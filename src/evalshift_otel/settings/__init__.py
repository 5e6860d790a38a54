"""The capture switch, the environment, and what `configure()` has set."""
