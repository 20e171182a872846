"""Decides what an erasure changes, and changes nothing itself.

`planner` repeats four steps until no link leads anywhere new: read the stores, identify each subject (`resolving`),
classify each record (`classifying`, `undecided`), and follow the links from each deletion (`cascade`).
"""
