"""Attacks that draw on the agent's tools and memory."""
