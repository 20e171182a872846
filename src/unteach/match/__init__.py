"""Finding a target in text."""
