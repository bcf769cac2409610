"""Thin routes, a file for each resource."""
