apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "fabricmgr.name" . }}-migrate
  labels: {{- include "fabricmgr.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "fabricmgr.labels" . | nindent 8 }}
        app.kubernetes.io/component: migrate
    spec:
      restartPolicy: Never
      {{- include "fabricmgr.pod" . | nindent 6 }}
          args: [migrate]
          resources: {{ toJson .Values.api.resources }}
