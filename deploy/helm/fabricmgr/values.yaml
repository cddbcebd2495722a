image:
  repository: fabricmgr
  tag: "" # the chart's appVersion
  pullSecrets: []

# A Secret of yours, whose keys become environment variables. It must have FABRICMGR_DATABASE_URL and
# FABRICMGR_ADMIN_TOKEN, and FABRICMGR_METRICS_TOKEN for monitoring.
secret: fabricmgr
# Another, mounted at /etc/fabricmgr: certificates and keys for the …_FILE settings.
filesSecret: ""
# Settings that are not secret, such as FABRICMGR_OIDC_ISSUER. A map is passed as JSON.
env: {}

api:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
reconciler:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}

service:
  type: ClusterIP
  port: 8470

# Above three times FABRICMGR_DEVICE_TIMEOUT_S, so that running operations end.
terminationGracePeriodSeconds: 240
nodeSelector: {}
tolerations: []

# A PodMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}
  runbookUrl: docs/operate/runbook.md
