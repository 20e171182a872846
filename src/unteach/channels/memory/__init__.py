"""The memory channel: finds subjects in an agent's stores, and erases them.

`channel` runs the job, `planning` decides which records change, and `stores` reads and writes each kind of store.
The docstring of `stores` says where a row is deleted, and how to add a store.
"""
