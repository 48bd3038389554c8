# watch: only `doctor` runs, and it changes nothing.
# trial: the proxy also runs, on the nodes that are labelled kube-proxy-py=yes.
# all:   the proxy runs on every node.
stage: watch

image:
  # Required, since no image is published.
  repository: ""
  # By default, the chart's appVersion. A digest may follow it: 0.1.0@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The cluster's own ConfigMap, in the release's namespace. With it, the mode and every other setting
# stay as they are. It must hold config.conf and kubeconfig.conf, as kubeadm's does.
configMap: kube-proxy

# For a cluster that has no kube-proxy, give both `config` and `apiServer` instead.
# The fields of a KubeProxyConfiguration, such as {mode: nftables, clusterCIDR: 10.244.0.0/16}.
config: {}
# Where nodes reach the API server without a proxy. Its certificate must hold this name.
apiServer:
  host: ""
  port: 6443

# These two must match healthzBindAddress and metricsBindAddress in the configuration. If you
# change them, a `doctor` in `kubectl exec` needs --proxy-health and --proxy-metrics.
healthPort: 10256
metricsPort: 10249

proxy:
  # Count each Service port's connections. This needs nftables mode.
  serviceMetrics: false
  extraArgs: []
  maxUnavailable: 1
  # How long a pod must stay ready before the next is replaced.
  minReadySeconds: 10
  nodeSelector: {}
  tolerations:
    - operator: Exists
  # No limits: memory grows with the cluster, and a throttled proxy programs late.
  resources:
    requests: {cpu: 20m, memory: 64Mi}

doctor:
  enabled: true
  # The least time from round to round, in seconds, and the most CPU on average, in cores.
  interval: 60
  cpuBudget: 0.05
  # Also make real connections to Services in each round.
  probe: false
  # Also tell what a change to this mode would break. Only then is cniConfDir mounted, because
  # plugins may keep credentials there.
  toMode: ""
  cniConfDir: /etc/cni/net.d
  port: 10270
  extraArgs: []
  nodeSelector: {}
  tolerations:
    - operator: Exists
  # A round is a burst of one core, so set no low CPU limit.
  resources:
    requests: {cpu: 50m, memory: 128Mi}

# The proxy on every Windows node, which needs `apiServer`. It has never run on Windows.
windows:
  enabled: false
  image:
    repository: ""
    tag: ""
  config:
    winkernel:
      # The HNS network that your network plugin makes.
      networkName: ""
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 20m, memory: 64Mi}

monitoring:
  # These two need the Prometheus Operator. The alerts and the dashboard rely on the labels `job`
  # and `node`, as the PodMonitors set them.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Whatever your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}
