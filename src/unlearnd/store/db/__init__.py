"""The database: its connections and tables, the audit log, and the outbox of webhooks."""
