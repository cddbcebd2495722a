apiVersion: v1
kind: Service
metadata:
  name: {{ include "fabricmgr.name" . }}
  labels: {{- include "fabricmgr.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "fabricmgr.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
