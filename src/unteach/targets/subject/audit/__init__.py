"""The audit of a model for a subject: its probes, their controls, and the rules that assess the replies."""
