{{- if .Values.doctor.enabled }}
{{- $doctor := .Values.doctor }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kube-proxy-py.metadata" (dict "root" . "name" "kube-proxy-py-doctor") | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-proxy-py-doctor
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-proxy-py-doctor
    spec:
      {{- include "kube-proxy-py.pod" . | nindent 6 }}
      serviceAccountName: kube-proxy-py-doctor
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $doctor.nodeSelector | toJson }}
      tolerations: {{ toJson $doctor.tolerations }}
      containers:
        - name: doctor
          image: {{ include "kube-proxy-py.image" (dict "root" . "image" .Values.image) }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - /usr/local/bin/kube-proxy-sim
            - doctor
            - --watch
            - --listen=[$(HOST_IP)]:{{ $doctor.port }}
            - --interval={{ $doctor.interval }}
            - --cpu-budget={{ $doctor.cpuBudget }}
            {{- if ne (int .Values.healthPort) 10256 }}
            - --proxy-health=[$(HOST_IP)]:{{ .Values.healthPort }}
            {{- end }}
            {{- if ne (int .Values.metricsPort) 10249 }}
            - --proxy-metrics={{ ternary "[$(HOST_IP)]" "127.0.0.1" .Values.monitoring.podMonitor }}:{{ .Values.metricsPort }}
            {{- end }}
            {{- if $doctor.probe }}
            - --probe
            {{- end }}
            {{- with $doctor.toMode }}
            - --to-mode={{ . }}
            {{- end }}
            {{- range $doctor.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Not flags, so that a command in `kubectl exec` has them too.
          env:
            {{- include "kube-proxy-py.nodeName" . | nindent 12 }}
            - name: HOST_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            {{- if .Values.config }}
            {{- include "kube-proxy-py.apiServer" . | nindent 12 }}
            {{- else }}
            - name: KUBECONFIG
              value: /var/lib/kube-proxy/kubeconfig.conf
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $doctor.port }}}
          resources: {{ toJson $doctor.resources }}
          securityContext:
            {{- include "kube-proxy-py.confinement" . | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 12
          volumeMounts:
            {{- if not .Values.config }}
            - name: config
              mountPath: /var/lib/kube-proxy
              readOnly: true
            {{- end }}
            {{- if $doctor.toMode }}
            - name: plugins
              mountPath: /etc/cni/net.d
              readOnly: true
            {{- end }}
      volumes:
        {{- if not .Values.config }}
        - name: config
          configMap:
            name: {{ quote .Values.configMap }}
        {{- end }}
        {{- if $doctor.toMode }}
        - name: plugins
          hostPath:
            path: {{ quote $doctor.cniConfDir }}
        {{- end }}
{{- end }}
