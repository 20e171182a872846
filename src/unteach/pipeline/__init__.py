"""The jobs: scan, forget, audit and teach."""
