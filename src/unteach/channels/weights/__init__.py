"""Changing a model's weights: teaching, the unlearning methods, and what subjects and tools share in training."""
