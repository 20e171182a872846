"""Forgetting a subject in the weights: Agentic Tool Unlearning."""
