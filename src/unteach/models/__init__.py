"""Local and served models, and the one chat renderer."""
