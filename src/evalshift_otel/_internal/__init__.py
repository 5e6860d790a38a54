"""Plumbing that knows nothing of agents: the fault guard, counts, bounds, patching and JSON."""
