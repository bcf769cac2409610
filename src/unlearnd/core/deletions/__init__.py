"""Takes a deletion from its admission, through the queue, to its published result."""
