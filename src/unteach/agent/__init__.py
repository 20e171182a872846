"""The agent file, toolboxes and the one agent loop."""
