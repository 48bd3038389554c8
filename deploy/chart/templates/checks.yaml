{{- if not .Values.image.repository }}
  {{- fail "image.repository: name the image that you built" }}
{{- end }}
{{- if and .Values.config (not .Values.apiServer.host) }}
  {{- fail "apiServer.host: with `config`, name the address where nodes reach the API server" }}
{{- end }}
{{- if and .Values.config (eq .Values.stage "trial") }}
  {{- fail "config: a trial uses the cluster's ConfigMap, since a way back that changes mode loses connections" }}
{{- end }}
{{- if and .Values.monitoring.alerts (not .Values.monitoring.podMonitor) }}
  {{- fail "monitoring.alerts: they could never fire without monitoring.podMonitor" }}
{{- end }}
{{- if .Values.windows.enabled }}
  {{- $_ := required "windows.image.repository: name the image that you built" .Values.windows.image.repository }}
  {{- $_ := required "windows.config.winkernel.networkName: name the HNS network" (dig "winkernel" "networkName" "" .Values.windows.config) }}
  {{- $_ := required "apiServer.host: Windows nodes need the API server's address" .Values.apiServer.host }}
{{- end }}
{{- /* `helm template` sees no cluster, and finds no namespace. */}}
{{- if and (not .Values.config) (lookup "v1" "Namespace" "" "kube-system") }}
  {{- $found := lookup "v1" "ConfigMap" .Release.Namespace .Values.configMap }}
  {{- range list "config.conf" "kubeconfig.conf" }}
    {{- if not (dig "data" . "" $found) }}
      {{- fail (printf "configMap: the namespace %s has no ConfigMap %s that holds %s. Install beside kube-proxy, or give `config` and `apiServer`" $.Release.Namespace $.Values.configMap .) }}
    {{- end }}
  {{- end }}
{{- end }}
