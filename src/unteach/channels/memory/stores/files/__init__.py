"""A reader for each format of file. `formats` chooses the reader, and `records` holds their base class."""
