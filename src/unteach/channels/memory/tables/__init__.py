"""Reads and erases any database that can be shown as tables of rows. `erasure.erase_tables` applies the changes."""
