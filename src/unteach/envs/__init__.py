"""Simulated tools, in which an agent can act without touching anything real."""
