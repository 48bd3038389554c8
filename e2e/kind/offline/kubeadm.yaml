# Patches to kind's kubeadm configuration. The control plane's programs are the node's own.
kind: ClusterConfiguration
imageRepository: offline.test
# Making RSA keys takes minutes under emulation.
featureGates: {PublicKeysECDSA: true}
etcd:
  local:
    imageTag: 3.5.0-0
    extraArgs: {heartbeat-interval: "1000", election-timeout: "5000", unsafe-no-fsync: "true"}
apiServer:
  timeoutForControlPlane: 30m
  extraArgs: {enable-priority-and-fairness: "false"}
  extraVolumes: &programs
    - {name: programs, hostPath: /usr/local/bin, mountPath: /usr/local/bin, readOnly: true}
controllerManager:
  extraArgs: {leader-elect: "false", node-monitor-grace-period: 10m}
  extraVolumes: *programs
scheduler:
  extraArgs: {leader-elect: "false"}
  extraVolumes: *programs
---
kind: InitConfiguration
skipPhases: [preflight, addon/coredns, addon/kube-proxy]
---
kind: JoinConfiguration
skipPhases: [preflight]
---
kind: KubeletConfiguration
runtimeRequestTimeout: 15m
