"""Moving an agent to a new version of an API: the map between two versions, and ToolEVO's training."""
