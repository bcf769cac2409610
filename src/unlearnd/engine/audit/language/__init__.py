"""The checks and attacks for language models."""
