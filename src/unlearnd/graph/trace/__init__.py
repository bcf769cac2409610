"""Traces a live module into a `Graph`. Only the client uses it."""
