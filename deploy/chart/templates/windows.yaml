{{- if .Values.windows.enabled }}
{{- $windows := .Values.windows }}
{{- $metadata := include "kube-proxy-py.metadata" (dict "root" . "name" "kube-proxy-py-windows") }}
{{- $config := include "kube-proxy-py.config" (dict "root" . "mode" "kernelspace" "fields" $windows.config) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
data:
  config.conf: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-proxy-py-windows
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ toJson .Values.proxy.maxUnavailable }}
  minReadySeconds: {{ .Values.proxy.minReadySeconds }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-proxy-py-windows
      annotations:
        checksum/config: {{ sha256sum $config }}
    spec:
      {{- include "kube-proxy-py.pod" . | nindent 6 }}
      serviceAccountName: kube-proxy-py
      priorityClassName: system-node-critical
      os:
        name: windows
      nodeSelector:
        kubernetes.io/os: windows
      tolerations: {{ toJson $windows.tolerations }}
      securityContext:
        windowsOptions:
          hostProcess: true
          runAsUserName: NT AUTHORITY\system
      containers:
        - name: kube-proxy
          image: {{ include "kube-proxy-py.image" (dict "root" . "image" $windows.image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # Volumes are at their usual paths only from containerd 1.7.
          args:
            - --config=/var/lib/kube-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
          env:
            {{- include "kube-proxy-py.nodeName" . | nindent 12 }}
            {{- include "kube-proxy-py.apiServer" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          resources: {{ toJson $windows.resources }}
          volumeMounts:
            - name: config
              mountPath: /var/lib/kube-proxy
              readOnly: true
          # No liveness probe: HNS may take many minutes over a large cluster's first sync.
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.healthPort }}}
            timeoutSeconds: 5
      volumes:
        - name: config
          configMap:
            name: kube-proxy-py-windows
{{- end }}
