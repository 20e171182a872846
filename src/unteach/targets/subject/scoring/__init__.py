"""What a trace gives away about a subject. The audit and the validation during training both use it."""
