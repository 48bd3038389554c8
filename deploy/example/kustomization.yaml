# One cluster's own settings. Edit this folder, or copy it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../base # or ../iptables or ../ipvs, with the same mode in config.conf
  # - ../windows
images:
  - name: kube-proxy-py
    newName: registry.example/kube-proxy-py
    newTag: 0.1.0
  - name: kube-proxy-py-windows
    newName: registry.example/kube-proxy-py-windows
    newTag: 0.1.0
configMapGenerator:
  # Where nodes reach the API server without a proxy. Its certificate must hold this name.
  - name: kube-proxy-py-api-server
    literals:
      - host=api.cluster.example
      - port=6443
  - name: kube-proxy-py
    behavior: replace
    files:
      - config.conf
