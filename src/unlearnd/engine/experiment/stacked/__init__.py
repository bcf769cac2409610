"""Trains many runs of one small model as one batched model: a stack.

A small network's step is nearly all overhead, which a stack pays once. Each run keeps its own
weights, optimiser state and random generator, so it equals the run that its seed would give alone,
up to floating-point rounding.
"""
