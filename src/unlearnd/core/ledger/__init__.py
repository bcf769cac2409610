"""Tells who is in which weights: lineage, removals, exclusions and lookups."""
