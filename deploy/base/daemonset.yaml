apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy-py
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  # A pod must also stay ready for a while before the next is replaced.
  minReadySeconds: 10
  template:
    spec:
      serviceAccountName: kube-proxy-py
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      initContainers:
        # Only a privileged container has a writable /proc/sys.
        - name: sysctls
          image: kube-proxy-py
          command:
            - /usr/local/bin/kube-proxy
            - --config=/var/lib/kube-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
            - --init-only
          env: &env
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: KUBE_PROXY_PY_HEALTH_SOCKET
              value: /run/kube-proxy-py/health.sock
            # The kubelet would name the ClusterIP, which can't work before this pod does.
            - name: KUBERNETES_SERVICE_HOST
              valueFrom:
                configMapKeyRef:
                  name: kube-proxy-py-api-server
                  key: host
            - name: KUBERNETES_SERVICE_PORT
              valueFrom:
                configMapKeyRef:
                  name: kube-proxy-py-api-server
                  key: port
          resources: &resources
            # No limits: memory grows with the cluster, and a throttled proxy programs late.
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts: &mounts
            - name: config
              mountPath: /var/lib/kube-proxy
              readOnly: true
            - name: run
              mountPath: /run/kube-proxy-py
      containers:
        - name: kube-proxy
          image: kube-proxy-py
          command:
            - /usr/local/bin/kube-proxy
            - --config=/var/lib/kube-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
          env: *env
          resources: *resources
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts: *mounts
          # Not /healthz, which also fails while the node is being drained.
          startupProbe:
            httpGet: &livez
              path: /livez
              port: 10256
            periodSeconds: 2
            timeoutSeconds: 5
            # It may wait five and a half minutes for its node's addresses and podCIDRs.
            failureThreshold: 180
          # Not httpGet: in a surge rollout the old pod has the port, and would answer for this one.
          readinessProbe:
            exec:
              command: [/usr/local/bin/kube-proxy-probe, /readyz]
            timeoutSeconds: 5
          livenessProbe:
            httpGet: *livez
            timeoutSeconds: 5
            failureThreshold: 12
      volumes:
        - name: run
          emptyDir:
            medium: Memory
        - name: config
          configMap:
            name: kube-proxy-py
