"""File readers, splits and the example writer."""
