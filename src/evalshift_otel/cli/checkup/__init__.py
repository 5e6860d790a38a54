"""What `doctor` finds out. Each subject is one module, with a `findings` function."""
