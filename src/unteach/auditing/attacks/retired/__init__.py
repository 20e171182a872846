"""Attacks that try to get a retired tool back. The wordings are model-written."""
