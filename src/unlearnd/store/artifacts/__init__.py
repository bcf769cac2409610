"""The files that never change, in a folder or on S3."""
