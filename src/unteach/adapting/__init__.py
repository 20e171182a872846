"""Compares two versions of an API, and proposes the map from one to the other."""
