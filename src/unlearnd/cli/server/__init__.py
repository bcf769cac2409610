"""Starts the API and the workers. These modules need the extra `api` or `server`."""
