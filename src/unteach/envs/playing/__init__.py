"""An agent in an environment: its episodes, its memory of them, and what it may not do."""
