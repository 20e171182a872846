"""What a trace shows, and how sure a rate is."""
