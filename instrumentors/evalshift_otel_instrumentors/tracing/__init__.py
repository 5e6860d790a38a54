"""Our side of OpenTelemetry: our spans, the sampler, the processor and the providers."""
