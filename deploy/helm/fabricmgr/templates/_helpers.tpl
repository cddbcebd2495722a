{{- define "fabricmgr.name" -}}
{{ ternary .Release.Name (printf "%s-fabricmgr" .Release.Name) (contains "fabricmgr" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "fabricmgr.labels" -}}
app.kubernetes.io/name: fabricmgr
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A pod's spec, which ends inside its one container so that the caller can add to that. */}}
{{- define "fabricmgr.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false {{- /* they would set FABRICMGR_… variables */}}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- with .Values.filesSecret }}
  - {name: files, secret: {secretName: {{ quote . }}, defaultMode: 288}} {{- /* 0440 */}}
  {{- end }}
containers:
  - name: fabricmgr
    image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      {{- if .Values.filesSecret }}
      - {name: files, mountPath: /etc/fabricmgr, readOnly: true}
      {{- end }}
    envFrom:
      - secretRef: {name: {{ required "secret must name a Secret" .Values.secret | quote }}}
    env:
      {{- /* Named, so that a pod without them does not start. With no admin token it would print one to its log. */}}
      {{- range list "FABRICMGR_DATABASE_URL" "FABRICMGR_ADMIN_TOKEN" }}
      - name: {{ . }}
        valueFrom: {secretKeyRef: {name: {{ quote $.Values.secret }}, key: {{ . }}}}
      {{- end }}
      {{- range $name, $value := .Values.env }}
      - name: {{ quote $name }}
        value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
      {{- end }}
{{- end }}
