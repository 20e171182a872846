"""One package for each kind of target. `core.kinds.TARGET_TYPES` is their registry.

This module imports nothing: the ledger, and so the guard, may load a target's class from one of the packages.
"""
