"""From a run to its masked envelope."""
