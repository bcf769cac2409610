"""Runs jobs: a supervisor without torch, and a child process with it."""
