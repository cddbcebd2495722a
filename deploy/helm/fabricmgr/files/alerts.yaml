# Every replica reports the whole site, so each rule takes the max of them. A Prometheus that watches several sites
# needs their label added to each aggregation.
groups:
  - name: fabricmgr
    rules:
      - alert: FabricmgrBreach
        expr: |
          sum(max by (device, code) (fabricmgr_audit_findings{severity="breach"})) > 0
          or max(increase(fabricmgr_breaches_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Isolation between tenants is breached, or was in the last 15 minutes."
          runbook_url: docs/operate/runbook.md#a-breach-is-reported
      - alert: FabricmgrDeviceUnavailable
        expr: max by (kind, device) (fabricmgr_device_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.device }} cannot be read."
          runbook_url: docs/operate/runbook.md#a-device-is-unavailable
      - alert: FabricmgrControllerUnhealthy
        expr: min by (device) (fabricmgr_controller_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller of {{ $labels.device }} reports itself unhealthy."
          runbook_url: docs/operate/runbook.md#a-controller-is-unhealthy
      - alert: FabricmgrRackDead
        expr: max by (device) (fabricmgr_device_up{kind="rack"}) == 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has been unreadable for a day."
          runbook_url: docs/operate/runbook.md#a-rack-is-dead-for-good
      - alert: FabricmgrUnverified
        expr: max by (device, code) (fabricmgr_audit_findings{severity="unverified"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Isolation on {{ $labels.device }} cannot be verified ({{ $labels.code }})."
          runbook_url: docs/operate/runbook.md#a-tenant-is-unverified
      - alert: FabricmgrTablesInDoubt
        expr: |
          max by (device, code) (fabricmgr_audit_findings{
            severity="warning", code=~"port_table_differs|no_master_sm|unknown_sm|standby_differs"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The ports' tables on {{ $labels.device }} are wrong, or may become so ({{ $labels.code }})."
          runbook_url: docs/operate/runbook.md#the-ports-tables-are-in-doubt
      - alert: FabricmgrRollbackWaiting
        expr: max(fabricmgr_operations_unfinished{state="rolling_back"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A rollback is waiting for a device."
          runbook_url: docs/operate/runbook.md#a-rollback-is-waiting
      - alert: FabricmgrRollbackStuck
        expr: max(fabricmgr_operations_unfinished{state="stuck"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A device keeps refusing a rollback."
          runbook_url: docs/operate/runbook.md#a-rollback-is-stuck
      - alert: FabricmgrGpusHeld
        expr: max by (tenant, reason) (fabricmgr_gpus_held) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPUs are held for {{ $labels.tenant }} ({{ $labels.reason }})."
          runbook_url: docs/operate/runbook.md#gpus-stay-held
      - alert: FabricmgrDriftRecurring
        expr: max(increase(fabricmgr_drift_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Partitions have kept drifting for half an hour."
          runbook_url: docs/operate/runbook.md#drift-keeps-coming-back
      - alert: FabricmgrOperationsFailing
        expr: sum(max by (kind) (increase(fabricmgr_operations_total{outcome="rolled_back"}[15m]))) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Several operations were rolled back in the last 15 minutes."
          runbook_url: docs/operate/runbook.md#operations-fail-or-are-slow
      - alert: FabricmgrOperationsSlow
        expr: |
          histogram_quantile(0.9, sum by (le) (max by (kind, le) (
            rate(fabricmgr_operation_duration_seconds_bucket{outcome="succeeded"}[15m])))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One operation in ten takes more than 30 seconds."
          runbook_url: docs/operate/runbook.md#operations-fail-or-are-slow
      - alert: FabricmgrDatabaseDown
        expr: max(fabricmgr_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica can read the database."
          runbook_url: docs/operate/runbook.md#the-database-is-down
      - alert: FabricmgrReservationOverdue
        expr: max by (to) (fabricmgr_reservations_overdue) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A reservation cannot {{ $labels.to }}."
          runbook_url: docs/operate/runbook.md#a-reservation-is-overdue
      - alert: FabricmgrTenantTrayFailed
        expr: max by (tenant) (fabricmgr_tenant_failed_trays) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} has failed trays with no spare in their place: {{ $value }}."
          runbook_url: docs/operate/runbook.md#a-tray-has-failed
      # The reasons that are left out were chosen by a person, or have an alert of their own.
      - alert: FabricmgrRepairWaiting
        expr: max by (reason) (fabricmgr_repairs_waiting{reason!~"manual|cordoned|paused|halted"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An automatic repair cannot go on ({{ $labels.reason }})."
          runbook_url: docs/operate/runbook.md#a-repair-is-waiting
      - alert: FabricmgrRepairsHalted
        expr: max(fabricmgr_repairs_halted) > 0
        labels: {severity: critical}
        annotations:
          summary: "Automatic repairs have stopped until someone resumes them."
          runbook_url: docs/operate/runbook.md#repairs-have-stopped
      - alert: FabricmgrNoSpares
        expr: max by (rack) (fabricmgr_spare_trays) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rack }} has no spare tray left."
          runbook_url: docs/operate/runbook.md#a-rack-has-no-spare
      - alert: FabricmgrCertificateExpiring
        expr: min by (device, endpoint, certificate) (fabricmgr_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "For {{ $labels.device }} ({{ $labels.endpoint }}), {{ $labels.certificate }} has {{ $value | humanizeDuration }} left."
          runbook_url: docs/operate/runbook.md#a-certificate-is-expiring
      - alert: FabricmgrServerCertificateExpiring
        expr: min(fabricmgr_server_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate that fabricmgr serves has {{ $value | humanizeDuration }} left."
          runbook_url: docs/operate/runbook.md#a-certificate-is-expiring
      - alert: FabricmgrRecoveryPending
        expr: max(fabricmgr_recovery_pending) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database may have lost changes, so the site is paused until someone decides."
          runbook_url: docs/operate/runbook.md#the-database-has-lost-changes
      - alert: FabricmgrDevicesUncompared
        expr: max(fabricmgr_devices_uncompared) > 0 and max(fabricmgr_recovery_pending) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} devices get no writes until they have been compared with the database."
          runbook_url: docs/operate/runbook.md#the-database-has-lost-changes
      - alert: FabricmgrDown
        expr: absent(fabricmgr_database_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica can be scraped."
          runbook_url: docs/operate/runbook.md#no-replica-is-running
      - alert: FabricmgrNoReconciler
        expr: max(fabricmgr_replicas{reconciles="true"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica is watching the devices."
          runbook_url: docs/operate/runbook.md#no-replica-is-running
      - alert: FabricmgrWebhookBehind
        expr: max by (receiver) (fabricmgr_webhook_delay_seconds) > 600 unless on (receiver) fabricmgr_webhook_stopped == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} is more than ten minutes behind the event log."
          runbook_url: docs/operate/runbook.md#webhooks-are-not-delivered
      - alert: FabricmgrWebhookStopped
        expr: max by (receiver) (fabricmgr_webhook_stopped) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.receiver }} answered 410 Gone, and is sent nothing more."
          runbook_url: docs/operate/runbook.md#a-webhook-has-stopped
