"""Decides what an erasure changes: read, resolve the person, classify each record, follow the links."""
