"""The papers' experiments, which `unteach bench` runs. The product imports none of them."""
