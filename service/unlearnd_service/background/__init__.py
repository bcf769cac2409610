"""The API process's own work: its start, its maintenance, webhooks and waiting."""
