"""Destroys stored data: deleted resources, and all that a purge finds."""
