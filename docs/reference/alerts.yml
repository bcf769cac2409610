# Prometheus rules for unlearnd. Every API process reports the same figures, hence `max`.
groups:
  - name: unlearnd
    rules:
      - alert: UnlearndRequestOverdue
        expr: max(unlearnd_overdue_requests) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} requests are past their deadline. Run `unlearnd request list --overdue`."
      - alert: UnlearndRequestDue
        expr: max(unlearnd_due_requests) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} unfinished requests are near their deadline."
      - alert: UnlearndRequestNeedsAttention
        expr: max(unlearnd_requests_needing_attention) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} requests cannot end by themselves. Each names its next step."
      - alert: UnlearndDeletionFailed
        expr: max(unlearnd_failed_deletions) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Deletions ended without removing their rows. Run `unlearnd jobs --deletion pending`."
      - alert: UnlearndModelHoldsPendingRows
        expr: max by (model) (unlearnd_pending_rows) > 0
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "The head of {{ $labels.model }} holds rows whose deletion is pending."
      - alert: UnlearndStoreRefusesToDelete
        expr: max(unlearnd_undeletable_files) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The store keeps files that should be gone. `unlearnd check-store` names them."
      - alert: UnlearndQueueStalled
        expr: max(unlearnd_oldest_queued_job_age_seconds) > 86400
        labels: { severity: warning }
        annotations:
          summary: "A job has been queued for a day. Check the workers."
      - alert: UnlearndWebhookFailing
        expr: max(unlearnd_undelivered_webhooks) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Events do not reach a webhook. Run `unlearnd webhook list`."
