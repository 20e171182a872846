"""The formats of files, each of which gives records and writes them back."""
