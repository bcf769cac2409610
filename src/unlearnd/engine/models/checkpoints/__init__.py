"""Reads users' checkpoints safely, and writes results under the keys and types they came with."""
