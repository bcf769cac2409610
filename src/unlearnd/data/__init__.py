"""Reading users' files, the row table and forget rules. No torch."""
