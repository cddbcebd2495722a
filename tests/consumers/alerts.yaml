# For `promtool test rules`: each alert fires on its symptom, once however many replicas report it.
rule_files: [../../deploy/helm/fabricmgr/files/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a sound site
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up{instance="a"}', values: 1x30}
      - {series: 'fabricmgr_database_up{instance="b"}', values: 0x30}
      - {series: 'fabricmgr_replicas{reconciles="true"}', values: 1x30}
      - {series: 'fabricmgr_device_up{kind="rack", device="r0"}', values: 1x30}
      - {series: 'fabricmgr_breaches_total', values: 4x30}
      - {series: 'fabricmgr_drift_total', values: 0 1x29}
      - {series: 'fabricmgr_audit_findings{severity="warning", code="shared_node", device="r0"}', values: 1x30}
      - {series: 'fabricmgr_operations_unfinished{state="running"}', values: 3x30}
      # Two failures in 15 minutes, which adding up the replicas would make four.
      - {series: 'fabricmgr_operations_total{instance="a", kind="set", outcome="rolled_back"}', values: 0+0.66x30}
      - {series: 'fabricmgr_operations_total{instance="b", kind="set", outcome="rolled_back"}', values: 0+0.66x30}
      - {series: 'fabricmgr_webhook_delay_seconds{receiver="h"}', values: 2x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}

  - name: everything wrong at once
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 0x300}
      - {series: 'fabricmgr_replicas{reconciles="true"}', values: 0x300}
      - {series: 'fabricmgr_device_up{instance="a", kind="rack", device="r0"}', values: 0x300}
      - {series: 'fabricmgr_device_up{instance="b", kind="rack", device="r0"}', values: 0x300}
      - {series: 'fabricmgr_breaches_total', values: 0+1x300}
      - {series: 'fabricmgr_drift_total', values: 0+1x300}
      - {series: 'fabricmgr_audit_findings{severity="unverified", code="unreadable", device="r0"}', values: 1x300}
      - {series: 'fabricmgr_operations_unfinished{state="rolling_back"}', values: 1x300}
      - {series: 'fabricmgr_operations_unfinished{state="stuck"}', values: 1x300}
      - {series: 'fabricmgr_gpus_held{tenant="blue", reason="wipe"}', values: 4x300}
      - {series: 'fabricmgr_operations_total{kind="set", outcome="rolled_back"}', values: 0+2x300}
      - {series: 'fabricmgr_operation_duration_seconds_bucket{outcome="succeeded", le="30.0"}', values: 0+1x300}
      - {series: 'fabricmgr_operation_duration_seconds_bucket{outcome="succeeded", le="60.0"}', values: 0+2x300}
      - {series: 'fabricmgr_operation_duration_seconds_bucket{outcome="succeeded", le="+Inf"}', values: 0+2x300}
      - {series: 'fabricmgr_webhook_delay_seconds{receiver="h"}', values: 0+300x300}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname!="FabricmgrDown"})
        eval_time: 25h
        exp_samples: [{labels: "{}", value: 13}]

  - name: a receiver that has stopped is not also behind
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 1x12}
      - {series: 'fabricmgr_webhook_delay_seconds{receiver="h"}', values: 0+300x12}
      - {series: 'fabricmgr_webhook_stopped{receiver="h"}', values: 1x12}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{alertname="FabricmgrWebhookStopped"}', value: 1}]

  - name: nothing to scrape
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="FabricmgrDown"}', value: 1}]

  - name: a failover that leaves a device unread, and then turns out to have lost commits
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 1x12}
      - {series: 'fabricmgr_devices_uncompared', values: 1x12}
      - {series: 'fabricmgr_recovery_pending', values: 0x5 1x6}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FabricmgrDevicesUncompared"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{alertname="FabricmgrRecoveryPending"}', value: 1}]

  - name: failed trays, and only the waits that nobody chose
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 1x12}
      - {series: 'fabricmgr_tenant_failed_trays{instance="a", tenant="blue"}', values: 1x12}
      - {series: 'fabricmgr_tenant_failed_trays{instance="b", tenant="blue"}', values: 1x12}
      - {series: 'fabricmgr_repairs_waiting{reason="manual"}', values: 1x12}
      - {series: 'fabricmgr_repairs_waiting{reason="cordoned"}', values: 1x12}
      - {series: 'fabricmgr_repairs_waiting{reason="halted"}', values: 1x12}
      - {series: 'fabricmgr_repairs_waiting{reason="no_spare"}', values: 1x12}
      - {series: 'fabricmgr_repairs_halted', values: 1x12}
      - {series: 'fabricmgr_spare_trays{rack="r0"}', values: 0x12}
      - {series: 'fabricmgr_spare_trays{rack="r1"}', values: 1x12}
    promql_expr_test:
      - expr: count by (alertname, tenant, reason, rack) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FabricmgrTenantTrayFailed", tenant="blue"}', value: 1}
          - {labels: '{alertname="FabricmgrRepairWaiting", reason="no_spare"}', value: 1}
          - {labels: '{alertname="FabricmgrRepairsHalted"}', value: 1}
          - {labels: '{alertname="FabricmgrNoSpares", rack="r0"}', value: 1}

  - name: certificates that expire in 30 days and half an hour
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 1x12}
      - {series: 'fabricmgr_certificate_expiry_timestamp_seconds{device="r0"}', values: 2593800x12}
      - {series: 'fabricmgr_server_certificate_expiry_timestamp_seconds{instance="a"}', values: 2593800x12}
      - {series: 'fabricmgr_server_certificate_expiry_timestamp_seconds{instance="b"}', values: 9999999x12}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}
      - expr: count by (alertname, device) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FabricmgrCertificateExpiring", device="r0"}', value: 1}
          - {labels: '{alertname="FabricmgrServerCertificateExpiring"}', value: 1}

  - name: a reservation that cannot start
    interval: 5m
    input_series:
      - {series: 'fabricmgr_database_up', values: 1x12}
      - {series: 'fabricmgr_reservations_overdue{instance="a", to="start"}', values: 1x12}
      - {series: 'fabricmgr_reservations_overdue{instance="b", to="start"}', values: 1x12}
      - {series: 'fabricmgr_reservations_overdue{instance="a", to="end"}', values: 0x12}
    promql_expr_test:
      - expr: count by (alertname, to) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="FabricmgrReservationOverdue", to="start"}', value: 1}]
