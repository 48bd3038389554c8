# Legacy iptables reads rules through a raw socket, and shares a lock file with the host.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy-py
spec:
  template:
    spec:
      initContainers:
        - name: sysctls
          volumeMounts:
            - name: xtables-lock
              mountPath: /run/xtables.lock
      containers:
        - name: kube-proxy
          securityContext:
            capabilities:
              add: [NET_ADMIN, NET_RAW]
          volumeMounts:
            - name: xtables-lock
              mountPath: /run/xtables.lock
      volumes:
        - name: xtables-lock
          hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
