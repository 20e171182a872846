"""Erasure from anything that can be shown as tables of rows."""
