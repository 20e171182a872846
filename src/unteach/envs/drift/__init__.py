"""APIs that change under an agent: generated changes, and a toolbox that serves the new version."""
