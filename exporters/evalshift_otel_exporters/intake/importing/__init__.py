"""What `import` does: trace files become captures."""
