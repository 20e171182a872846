"""ToolEVO: explore a changed API by tree search, and learn from what worked."""
