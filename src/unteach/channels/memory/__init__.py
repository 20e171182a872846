"""The memory channel: finding and erasing subjects in stores."""
