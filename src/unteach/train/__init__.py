"""Scoring, losses and the one training loop. Knows nothing of targets."""
