"""What an auditor can check without the service: signatures, digests and the log's chain."""
