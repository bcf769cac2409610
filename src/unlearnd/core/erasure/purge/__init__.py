"""Purges all that still holds forgotten rows: `plan` finds it, and `commit` tombstones it."""
