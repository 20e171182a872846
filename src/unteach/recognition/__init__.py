"""Decides whose a record or a sentence is, and removes the subjects from it. Erasure and the guard share this code.

Start at `eraser.RecordEraser`. `ownership` decides on records, `claims` on lines, and `scope` on sentences.
"""
