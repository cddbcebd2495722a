{{- if .Values.monitoring.enabled }}
{{- $labels := merge (include "fabricmgr.labels" . | fromYaml) .Values.monitoring.labels | toJson }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "fabricmgr.name" . }}
  labels: {{ $labels }}
spec:
  selector:
    matchLabels: {{- include "fabricmgr.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: {{ quote .Values.secret }}, key: FABRICMGR_METRICS_TOKEN}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fabricmgr.name" . }}
  labels: {{ $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "docs/operate/runbook.md" .Values.monitoring.runbookUrl | nindent 2 }}
{{- end }}
