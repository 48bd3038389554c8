# Windows nodes. List it beside ../base, whose service account and API server address it shares.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: kube-proxy-py-windows
    includeSelectors: true
resources:
  - daemonset.yaml
configMapGenerator:
  - name: kube-proxy-py-windows
    files:
      - config.conf
