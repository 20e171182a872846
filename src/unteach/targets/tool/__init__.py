"""Tools: where one lives, how the model is asked for it, and how it is trained out."""
