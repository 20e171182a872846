"""The commands that are not one target through the pipeline: review, replay, init, teach and the like."""
