{{- $monitoring := .Values.monitoring }}
{{- /* Each job, and the names of its pods. */}}
{{- $jobs := dict }}
{{- if or (ne .Values.stage "watch") .Values.windows.enabled }}
  {{- $_ := set $jobs "kube-proxy-py" (list "kube-proxy-py" "kube-proxy-py-windows") }}
{{- end }}
{{- if .Values.doctor.enabled }}
  {{- $_ := set $jobs "kube-proxy-py-doctor" (list "kube-proxy-py-doctor") }}
{{- end }}
{{- if $monitoring.podMonitor }}
{{- range $job, $names := $jobs }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "kube-proxy-py.metadata" (dict "root" $ "name" $job "labels" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: {{ toJson $names }}}
  podMetricsEndpoints:
    - port: metrics
      # Or the pod's namespace would displace that of each Service.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kube-proxy-py.metadata" (dict "root" . "name" "kube-proxy-py" "labels" $monitoring.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labels := merge (dict) $monitoring.labels (dict "grafana_dashboard" "1") }}
  {{- include "kube-proxy-py.metadata" (dict "root" . "name" "kube-proxy-py-dashboard" "labels" $labels) | nindent 2 }}
data:
  kube-proxy-py.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
