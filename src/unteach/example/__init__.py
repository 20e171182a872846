"""An invented help desk, for the demo and the benchmark."""
