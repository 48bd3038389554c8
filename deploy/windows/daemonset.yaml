apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy-py-windows
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
  minReadySeconds: 10
  template:
    spec:
      serviceAccountName: kube-proxy-py
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      os:
        name: windows
      nodeSelector:
        kubernetes.io/os: windows
      tolerations:
        - operator: Exists
      securityContext:
        windowsOptions:
          hostProcess: true
          runAsUserName: NT AUTHORITY\system
      containers:
        - name: kube-proxy
          image: kube-proxy-py-windows
          # Volumes are at their usual paths only from containerd 1.7.
          args:
            - --config=/var/lib/kube-proxy/config.conf
            - --hostname-override=$(NODE_NAME)
          env:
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
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          volumeMounts:
            - name: config
              mountPath: /var/lib/kube-proxy
              readOnly: true
          # No liveness probe: HNS may take many minutes over a large cluster's first sync.
          readinessProbe:
            httpGet:
              path: /readyz
              port: 10256
            timeoutSeconds: 5
      volumes:
        - name: config
          configMap:
            name: kube-proxy-py-windows
