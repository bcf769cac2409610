"""Converts table rows to API replies."""
