apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  cluster: {{ .Values.cluster }}
  level: {{ .Values.level }}
  role: arn:aws:iam::{{ .Values.account }}:role/log-agent
