"""The weights channel: teaching, and ToolDelete."""
