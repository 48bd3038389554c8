{{- if or (ne .Values.stage "watch") .Values.windows.enabled }}
{{ include "kube-proxy-py.account" (dict "root" . "name" "kube-proxy-py" "isProxy" true) }}
{{- end }}
{{- if .Values.doctor.enabled }}
---
{{ include "kube-proxy-py.account" (dict "root" . "name" "kube-proxy-py-doctor") }}
{{- end }}
