"""Behaviours: what a request means, the episodes that hold it, and how it is tested."""
