"""Environments behind the Gymnasium interface."""
