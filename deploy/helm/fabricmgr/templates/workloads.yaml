{{- range $component, $command := dict "api" (list "serve" "--no-reconcile") "reconciler" (list "reconcile") }}
{{- $own := index $.Values $component }}
{{- $labels := include "fabricmgr.labels" $ | fromYaml | merge (dict "app.kubernetes.io/component" $component) | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fabricmgr.name" $ }}-{{ $component }}
  labels: {{ $labels }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
    spec:
      terminationGracePeriodSeconds: {{ $.Values.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      {{- include "fabricmgr.pod" $ | nindent 6 }}
          args: {{ concat $command (list "--no-migrate" "--host=0.0.0.0" "--port=8470") | toJson }}
          ports:
            - {name: http, containerPort: 8470}
          resources: {{ toJson $own.resources }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          {{- if eq $component "api" }}
          lifecycle:
            # The Service goes on sending requests for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fabricmgr.name" $ }}-{{ $component }}
  labels: {{ $labels }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ $labels }}
{{- end }}
