# nftables mode. It needs an image and the API server's address: see ../example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: kube-proxy-py
    includeSelectors: true
resources:
  - rbac.yaml
  - daemonset.yaml
# A generated name ends in a hash of the contents, so a change rolls the DaemonSet.
configMapGenerator:
  - name: kube-proxy-py
    files:
      - config.conf
