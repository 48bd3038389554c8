groups:
  - name: kube-proxy-py
    rules:
      - alert: KubeProxyPyNotScraped
        expr: up{job="kube-proxy-py"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.node }} gives no metrics, so its other alerts can't fire.
          description: If its pod is ready, check that metricsBindAddress is not the default, 127.0.0.1.
      - alert: KubeProxyPySyncsFailing
        # Under constant change something is always queued, but then the last sync is recent.
        # A proxy that has never synced has no such time.
        expr: |
          kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="kube-proxy-py"}
          unless (
            kubeproxy_sync_proxy_rules_last_timestamp_seconds >= kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds
            or time() - kubeproxy_sync_proxy_rules_last_timestamp_seconds < 120
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Changes are not reaching the {{ $labels.ip_family }} rules of {{ $labels.node }}.
          description: The proxy's log has the kernel's error.
      - alert: KubeProxyPyApiSilent
        expr: max by (node) (kubeproxy_api_contact_age_seconds{job="kube-proxy-py"}) > 120
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The proxy on {{ $labels.node }} no longer hears from the API server.
          description: Its rules stay as they are, and miss every change.
      - alert: KubeProxyPyServicesRefused
        expr: max by (node) (kubeproxy_sync_proxy_rules_refused_services{job="kube-proxy-py"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The kernel of {{ $labels.node }} refuses the rules of some Services.
          description: The RulesRefused Events name them.
      - alert: KubeProxyPyAffinityFull
        expr: max by (node) (kubeproxy_sync_proxy_rules_full_affinity_services{job="kube-proxy-py"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: New clients of a Service get no session affinity on {{ $labels.node }}.
          description: The AffinityFull Events name it.
      - alert: KubeProxyPyRulesKeepChanging
        expr: max by (node) (increase(kubeproxy_sync_proxy_rules_repairs_total{job="kube-proxy-py"}[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: Another program keeps changing the proxy's rules on {{ $labels.node }}.
          description: Look for a firewall that reloads, or a second proxy.
      - alert: KubeProxyPyConnectionsTurnedAway
        expr: |
          sum by (namespace, service, port, outcome) (
            rate(kubeproxy_service_connections_total{job="kube-proxy-py", outcome=~"no_endpoints|no_local_endpoint"}[5m])
          ) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Clients of {{ $labels.namespace }}/{{ $labels.service }}:{{ $labels.port }} find no endpoint.
          description: For no_local_endpoint, the Service has a Local policy, and they came to a node without its pods.
  - name: kube-proxy-py-doctor
    rules:
      - alert: KubeProxyDoctorError
        expr: max by (node, code) (kubeproxy_doctor_findings{severity="error", code!~"mode-.*"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Services are broken on {{ $labels.node }}: {{ $labels.code }}."
          description: The log of the node's doctor pod has the cause and the remedy.
      - alert: KubeProxyDoctorWarning
        expr: max by (node, code) (kubeproxy_doctor_findings{severity="warning", code!~"mode-.*"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Services may be broken on {{ $labels.node }}: {{ $labels.code }}."
          description: The log of the node's doctor pod has the cause and the remedy.
      - alert: KubeProxyDoctorSilent
        expr: |
          max by (node) (
            up{job="kube-proxy-py-doctor"} == 0
            or time() - kubeproxy_doctor_last_round_timestamp_seconds > 3 * kubeproxy_doctor_round_period_seconds + 120
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nothing is known of {{ $labels.node }}, since doctor finishes no round there.
          description: Look at the node's doctor pod.
