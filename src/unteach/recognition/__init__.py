"""Whose a record or a sentence is, and what is left once the subjects are cut out. Erasure and the guard share it."""
