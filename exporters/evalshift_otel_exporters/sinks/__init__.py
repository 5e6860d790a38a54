"""Where captures go: a folder, memory or a bucket."""
