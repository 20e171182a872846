"""The requests in force, and the receipts of what was done about them."""
