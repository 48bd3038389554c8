{{/* A node runs one proxy, so a cluster has one release, and names need not hold the release's. */}}
{{- define "kube-proxy-py.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  app.kubernetes.io/part-of: kube-proxy-py
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "kube-proxy-py.image" -}}
{{ printf "%s:%s" .image.repository (.image.tag | default .root.Chart.AppVersion) | quote }}
{{- end }}

{{/* What the pods of every DaemonSet share. */}}
{{- define "kube-proxy-py.pod" -}}
hostNetwork: true
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "kube-proxy-py.nodeName" -}}
- name: NODE_NAME
  valueFrom:
    fieldRef:
      fieldPath: spec.nodeName
{{- end }}

{{/* The kubelet would name the ClusterIP, which works only while the proxy does. */}}
{{- define "kube-proxy-py.apiServer" -}}
- name: KUBERNETES_SERVICE_HOST
  value: {{ quote .Values.apiServer.host }}
- name: KUBERNETES_SERVICE_PORT
  value: {{ quote .Values.apiServer.port }}
{{- end }}

{{/* NET_RAW is for legacy iptables and IPVS mode. */}}
{{- define "kube-proxy-py.confinement" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
  add: [NET_ADMIN, NET_RAW]
readOnlyRootFilesystem: true
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* A configuration file, from the fields that were given and this chart's defaults. */}}
{{- define "kube-proxy-py.config" -}}
{{- $values := .root.Values }}
{{- $metricsHost := ternary "0.0.0.0" "127.0.0.1" $values.monitoring.podMonitor }}
{{- $defaults := dict
  "apiVersion" "kubeproxy.config.k8s.io/v1alpha1"
  "kind" "KubeProxyConfiguration"
  "mode" .mode
  "healthzBindAddress" (printf "0.0.0.0:%v" $values.healthPort)
  "metricsBindAddress" (printf "%s:%v" $metricsHost $values.metricsPort) }}
{{- mergeOverwrite $defaults .fields | toYaml }}
{{- end }}
