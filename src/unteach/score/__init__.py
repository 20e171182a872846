"""Scoring that all targets share: what a reply shows, and how sure a rate is."""
