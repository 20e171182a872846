"""Behaviours: what a request means, the stored episodes that hold it, and how it is tested."""
