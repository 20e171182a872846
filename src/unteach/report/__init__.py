"""The result of a run, and its HTML, JSON and terminal views."""
