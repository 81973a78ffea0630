# Prometheus rules. They expect the scrape job to be named feedweir.
groups:
  - name: feedweir
    rules:
      - alert: FeedweirDown
        expr: up{job="feedweir"} == 0 or feedweir_journal_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} or its journal does not answer"
      - alert: FeedweirStageStuck
        # In a cluster, one node runs a stage and the others stand by.
        expr: max by (stage, name) (feedweir_stage_state{state="running"}) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.stage }} {{ $labels.name }} is not running: feedweir status says why"
      - alert: FeedweirBehind
        expr: max by (stage, name) (feedweir_lag_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stage }} {{ $labels.name }} is more than 15 minutes behind"
      - alert: FeedweirClientSilent
        expr: min by (client) (feedweir_client_silent_seconds) > 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} has not been seen for a day"
      - alert: FeedweirClientBehind
        expr: min by (client) (feedweir_client_lag_seconds) > 86400
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} is more than a day behind"
      - alert: FeedweirClientNeedsAdmin
        expr: max by (client) (feedweir_client_needs_admin) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.client }} asks for a category that is not published, or has no token that works"
      - alert: FeedweirRouteNeedsAdmin
        expr: max by (route) (feedweir_route_needs_admin) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.route }} has a wrong selector or location: feedweir status says what to do"
      - alert: FeedweirSitesMissing
        expr: feedweir_missing_sites > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Sites have gone from the configuration on {{ $labels.instance }}, and are not served"
      - alert: FeedweirOutboxNotDrained
        expr: min by (source) (feedweir_source_waiting_rows) > 1000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Rows have been waiting in the outbox of {{ $labels.source }} for 15 minutes"
      - alert: FeedweirItemsParked
        expr: max by (stage, name) (feedweir_parked_items) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.stage }} {{ $labels.name }} has parked items that wait for an admin"
      - alert: FeedweirChangeRefused
        expr: feedweir_config_stale == 1 or feedweir_plugin_failed == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The configuration or a plugin on {{ $labels.instance }} is broken, and would not survive a restart"
      - alert: FeedweirErasurePending
        expr: max(feedweir_pending_erasures) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Erased data is hidden, but still in the journal
      - alert: FeedweirBackupFailing
        expr: feedweir_backup_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Backups on {{ $labels.instance }} fail or are overdue"
      - alert: FeedweirJournalNeedsAdmin
        expr: max(feedweir_journal_needs_admin) == 1
        labels: { severity: critical }
        annotations:
          summary: The journal is damaged, or was put back by hand
