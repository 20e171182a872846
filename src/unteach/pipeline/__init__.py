"""The main job's stages, and the helpers that the jobs of several targets share."""
