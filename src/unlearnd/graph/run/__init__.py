"""Builds and runs a `Graph`. Both the client and the worker use it."""
