"""Forgetting by prompt, for a model that cannot be trained (Secure Forgetting; Ye et al. 2026)."""
