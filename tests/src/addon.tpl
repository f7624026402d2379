{{- define "labels" }}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}
{{- range $index := until (int .Values.components) }}
{{- $name := printf "%s-%s-%d" $.Release.Namespace $.Release.Name $index }}
{{- $metadata := dict "name" $name "labels" (include "labels" $ | fromYaml) | toJson }}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {{ $metadata }} }
{{- range $kind := list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ $metadata }}
rules:
  - {apiGroups: [""], resources: [pods, services, endpoints, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }} }]
{{- end }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {{ $metadata }}, data: {config.yaml: {{ toYaml $.Values.resources | quote }} } }
---
{apiVersion: v1, kind: Secret, metadata: {{ $metadata }}, data: {id: {{ b64enc $name }} } }
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec: {clusterIP: None, selector: {app: {{ $name }} }, ports: [{name: metrics, port: 9402}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ $metadata }}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: {{ $name }} } } }
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  selector: {matchLabels: {app: {{ $name }} } }
  template:
    metadata: {labels: {app: {{ $name }} } }
    spec:
      serviceAccountName: {{ $name }}
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: controller
          image: {{ $.Values.image }}
          args: [--workers={{ eq $index 0 | ternary $.Values.size 1 }}]
          ports: [{name: metrics, containerPort: 9402}]
          readinessProbe: {httpGet: {path: /healthz, port: metrics}}
          resources: {{ toJson $.Values.resources }}
{{- end }}
