"""Small apps on real agent libraries. Each fills the folder `state`, and reads it back through the library."""
