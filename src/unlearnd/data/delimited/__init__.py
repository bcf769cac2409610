"""The one CSV reader, for datasets, lists of ids and the tables that the client filters.

The client imports this package, so it must not need numpy or pyarrow.
"""
