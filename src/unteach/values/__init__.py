"""Stored values: decoding them, and cutting a subject out of them."""
