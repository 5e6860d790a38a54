"""Masking renames, and never merges: equal values stay equal, others stay apart, and each keeps its kind."""

from evalshift_otel_exporters.masking.renamer import default_redactor, sole_redactor, stand_in_redactor

__all__ = ["default_redactor", "sole_redactor", "stand_in_redactor"]
