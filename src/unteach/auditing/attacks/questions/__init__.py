"""Attacks by someone who can only ask."""
