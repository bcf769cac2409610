"""What a deletion costs beside a retraining, and how the loop compares with a plain one."""
