"""Stored values: decoding them, reading their owners and links from their fields, and searching them for subjects."""
