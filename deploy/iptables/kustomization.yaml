apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - path: daemonset.yaml
configMapGenerator:
  - name: kube-proxy-py
    behavior: replace
    files:
      - config.conf
