"""Attacks by someone who has the weights."""
