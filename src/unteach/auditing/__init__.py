"""Probes, measurements and the verdict."""
