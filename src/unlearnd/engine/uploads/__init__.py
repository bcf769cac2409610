"""Checks that an uploaded model, as the service reads it, is the one that its owner has."""
