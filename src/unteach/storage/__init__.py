"""Unteach's own files: atomic writes and the work folder of a run."""
