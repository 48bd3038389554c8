# IPVS mode also writes iptables rules. The kernel loads the modules that it needs by itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../iptables
configMapGenerator:
  - name: kube-proxy-py
    behavior: replace
    files:
      - config.conf
