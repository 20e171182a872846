"""Simulated tools and environments, in which an agent can act without touching anything real."""
