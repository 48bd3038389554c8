apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
  - role: worker
networking:
  kubeProxyMode: none
  # kind's own plugin masquerades, which would hide what the proxy does to a source address.
  disableDefaultCNI: true
  podSubnet: 10.244.0.0/16
