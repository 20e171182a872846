"""The papers' experiments. Nothing below imports them."""
