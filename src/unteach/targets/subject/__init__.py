"""Subjects, such as a person: what is known of them, how the model is asked, and ATU's training."""
