"""From libraries to spans: one module for each model client or framework."""
