"""What crosses a boundary: requests, method parameters, replies and reports."""
