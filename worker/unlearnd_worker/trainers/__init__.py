"""Runs a trainer's command, and finds what it wrote. It imports no torch."""
