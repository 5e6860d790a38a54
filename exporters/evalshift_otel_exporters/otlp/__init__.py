"""OTLP intake: files and HTTP requests, read into spans and gathered into runs."""
