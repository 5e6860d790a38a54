"""Spans that arrive finished: from a stock processor, a trace file or an OTLP request."""
