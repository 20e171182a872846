"""The places where a target can live."""
