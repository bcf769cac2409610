"""What every request passes through: authentication, limits, paging and error replies."""
