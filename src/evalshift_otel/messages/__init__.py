"""The providers' request and reply formats, read into a `ModelCall`."""
