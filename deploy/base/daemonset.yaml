apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy-py
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  # /livez answers before the first sync, so a pod must also stay up before the next is replaced.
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
          readinessProbe:
            httpGet: *livez
            timeoutSeconds: 5
          livenessProbe:
            httpGet: *livez
            timeoutSeconds: 5
            failureThreshold: 12
      volumes:
        - name: config
          configMap:
            name: kube-proxy-py
