"""Tells who is who: keyed digests, populations and linked datasets."""
