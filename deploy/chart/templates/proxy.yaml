{{- /* What the init container and the main one share. */}}
{{- define "kube-proxy-py.proxyContainer" -}}
image: {{ include "kube-proxy-py.image" (dict "root" . "image" .Values.image) }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command:
  - /usr/local/bin/kube-proxy
  - --config=/var/lib/kube-proxy/config.conf
  - --hostname-override=$(NODE_NAME)
  {{- if .Values.proxy.serviceMetrics }}
  - --service-metrics
  {{- end }}
  {{- range .Values.proxy.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  {{- include "kube-proxy-py.nodeName" . | nindent 2 }}
  - name: KUBE_PROXY_PY_HEALTH_SOCKET
    value: /run/kube-proxy-py/health.sock
  {{- if .Values.config }}
  {{- include "kube-proxy-py.apiServer" . | nindent 2 }}
  {{- end }}
resources: {{ toJson .Values.proxy.resources }}
volumeMounts:
  - name: config
    mountPath: /var/lib/kube-proxy
    readOnly: true
  - name: run
    mountPath: /run/kube-proxy-py
  - name: xtables-lock
    mountPath: /run/xtables.lock
{{- end }}

{{- if ne .Values.stage "watch" }}
{{- $metadata := include "kube-proxy-py.metadata" (dict "root" . "name" "kube-proxy-py") }}
{{- $config := include "kube-proxy-py.config" (dict "root" . "mode" "nftables" "fields" .Values.config) }}
{{- $nodes := merge (dict "kubernetes.io/os" "linux") .Values.proxy.nodeSelector }}
{{- if eq .Values.stage "trial" }}
  {{- $_ := set $nodes "kube-proxy-py" "yes" }}
{{- end }}
{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
data:
  config.conf: |
    {{- $config | nindent 4 }}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-proxy-py
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ toJson .Values.proxy.maxUnavailable }}
  minReadySeconds: {{ .Values.proxy.minReadySeconds }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-proxy-py
        # Dashboards, monitors and scripts find kube-proxy by this.
        k8s-app: kube-proxy
      {{- if .Values.config }}
      annotations:
        checksum/config: {{ sha256sum $config }}
      {{- end }}
    spec:
      {{- include "kube-proxy-py.pod" . | nindent 6 }}
      serviceAccountName: kube-proxy-py
      priorityClassName: system-node-critical
      nodeSelector: {{ toJson $nodes }}
      tolerations: {{ toJson .Values.proxy.tolerations }}
      # Whichever proxy comes to a node second stays Pending until the other has gone.
      # One term only: the scheduler of 1.34 waits five minutes unless the pod that went matches all.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              namespaces: {{ list "kube-system" .Release.Namespace | uniq | toJson }}
              labelSelector:
                matchExpressions:
                  - {key: k8s-app, operator: In, values: [kube-proxy]}
                  - {key: app.kubernetes.io/name, operator: NotIn, values: [kube-proxy-py]}
      initContainers:
        # Only a privileged container has a writable /proc/sys.
        - name: sysctls
          {{- include "kube-proxy-py.proxyContainer" . | nindent 10 }}
          args: [--init-only]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
      containers:
        - name: kube-proxy
          {{- include "kube-proxy-py.proxyContainer" . | nindent 10 }}
          securityContext:
            {{- include "kube-proxy-py.confinement" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          # Not /healthz, which also fails while the node is being drained.
          startupProbe:
            httpGet: {path: /livez, port: {{ .Values.healthPort }}}
            periodSeconds: 2
            timeoutSeconds: 5
            # It may wait five and a half minutes for its node's addresses and podCIDRs.
            failureThreshold: 180
          readinessProbe:
            exec:
              command: [/usr/local/bin/kube-proxy-probe, /readyz]
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: {{ .Values.healthPort }}}
            timeoutSeconds: 5
            failureThreshold: 12
      volumes:
        - name: config
          configMap:
            name: {{ ternary "kube-proxy-py" .Values.configMap (not (empty .Values.config)) | quote }}
        - name: run
          emptyDir:
            medium: Memory
        - name: xtables-lock
          hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
{{- end }}
