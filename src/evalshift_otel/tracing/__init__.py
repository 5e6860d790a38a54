"""Our spans, and the tracking that tells when a run's spans are all there."""
