"""Training a model to forget subjects: its baseline, batches, GRPO judges and validation. `weights` runs them."""
