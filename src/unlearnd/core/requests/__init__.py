"""Follows people's requests over all models: `lifecycle` opens one, and `advancing` ends it."""
