{{- with .Values.fail }}{{ fail . }}{{ end }}
{{- if .Values.port }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }} }
spec: {ports: [{port: {{ .Values.port }} }]}
{{- end }}
{{- if hasKey .Values "replicas" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }} }
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata: {labels: {app: {{ .Release.Name }} }}
    spec: {containers: [{name: main, image: none}]}
{{- end }}
{{- if eq .Chart.Name "web" }}
{{- range list "pre-upgrade" "test" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  annotations: {helm.sh/hook: {{ . }} }
{{- end }}
{{- end }}
