"""The queue of jobs, which lives in the database."""
