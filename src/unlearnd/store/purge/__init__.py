"""A purge destroys all that still holds forgotten rows: `plan` finds it, `commit` lets go of it."""
