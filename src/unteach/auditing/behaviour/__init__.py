"""The audit of a state, a trajectory or an environment."""
