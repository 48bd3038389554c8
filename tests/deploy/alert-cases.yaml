# For `promtool test rules`. Each case lists every alert that fires, so any other is a failure.
rule_files: [alerts.yaml]
tests:
  - name: healthy, whether idle or under constant change
    interval: 1m
    input_series:
      - {series: 'up{job="kube-proxy-py", node="idle"}', values: 1x90}
      - {series: 'up{job="kube-proxy-py", node="restarted"}', values: 1x85 0x4}
      - {series: 'up{job="another", node="idle"}', values: 0x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="kube-proxy-py", node="idle"}', values: 1x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="kube-proxy-py", node="idle"}', values: 2x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="kube-proxy-py", node="busy"}', values: 0+60x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="kube-proxy-py", node="busy"}', values: -1+60x90}
      - {series: 'kubeproxy_api_contact_age_seconds{job="kube-proxy-py", node="idle"}', values: 39x90}
      - {series: 'kubeproxy_sync_proxy_rules_refused_services{job="kube-proxy-py", node="idle"}', values: 0x90}
      - {series: 'kubeproxy_sync_proxy_rules_full_affinity_services{job="kube-proxy-py", node="idle"}', values: 0x90}
      - {series: 'kubeproxy_sync_proxy_rules_repairs_total{job="kube-proxy-py", node="idle"}', values: 0x80 1x9}
      - {series: 'kubeproxy_service_connections_total{job="kube-proxy-py", outcome="forwarded"}', values: 0+600x90}
      - {series: 'kubeproxy_service_connections_total{job="kube-proxy-py", outcome="source_not_allowed"}', values: 0+600x90}
      - {series: 'kubeproxy_doctor_findings{node="idle", code="takeover-change", severity="note"}', values: 1x90}
      - {series: 'kubeproxy_doctor_findings{node="idle", code="mode-firewall", severity="error"}', values: 1x90}
      - {series: 'kubeproxy_doctor_findings{node="busy", code="stale-rules", severity="error"}', values: _x88 1 1 1}
      # Its CPU budget allows a round every half hour.
      - {series: 'kubeproxy_doctor_last_round_timestamp_seconds{node="busy"}', values: 0x30 1800x29 3600x29}
      - {series: 'kubeproxy_doctor_round_period_seconds{node="busy"}', values: 1800x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}

  - name: one fault on each node
    interval: 1m
    input_series:
      - {series: 'up{job="kube-proxy-py", node="unreached"}', values: 0x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="kube-proxy-py", node="failing"}', values: 5x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_timestamp_seconds{job="kube-proxy-py", node="failing"}', values: 2x90}
      - {series: 'kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds{job="kube-proxy-py", node="never-synced"}', values: 5x90}
      - {series: 'kubeproxy_api_contact_age_seconds{job="kube-proxy-py", node="cut-off"}', values: 0+60x90}
      - {series: 'kubeproxy_sync_proxy_rules_refused_services{job="kube-proxy-py", node="refusing"}', values: 1x90}
      - {series: 'kubeproxy_sync_proxy_rules_full_affinity_services{job="kube-proxy-py", node="full"}', values: 1x90}
      - {series: 'kubeproxy_sync_proxy_rules_repairs_total{job="kube-proxy-py", node="flushed"}', values: 0+1x90}
      - {series: 'kubeproxy_service_connections_total{job="kube-proxy-py", service="cart", outcome="no_endpoints"}', values: 0+60x90}
      - {series: 'kubeproxy_doctor_findings{node="walled", code="firewall-drop", severity="error"}', values: 1x90}
      - {series: 'kubeproxy_doctor_findings{node="crowded", code="conntrack-full", severity="warning"}', values: 1x90}
      - {series: 'up{job="kube-proxy-py-doctor", node="dead"}', values: 0x90}
      - {series: 'kubeproxy_doctor_last_round_timestamp_seconds{node="stuck"}', values: 60x90}
      - {series: 'kubeproxy_doctor_round_period_seconds{node="stuck"}', values: 60x90}
    promql_expr_test:
      - expr: count by (alertname, node, service) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {value: 1, labels: '{alertname="KubeProxyPyNotScraped", node="unreached"}'}
          - {value: 1, labels: '{alertname="KubeProxyPySyncsFailing", node="failing"}'}
          - {value: 1, labels: '{alertname="KubeProxyPySyncsFailing", node="never-synced"}'}
          - {value: 1, labels: '{alertname="KubeProxyPyApiSilent", node="cut-off"}'}
          - {value: 1, labels: '{alertname="KubeProxyPyServicesRefused", node="refusing"}'}
          - {value: 1, labels: '{alertname="KubeProxyPyAffinityFull", node="full"}'}
          - {value: 1, labels: '{alertname="KubeProxyPyRulesKeepChanging", node="flushed"}'}
          - {value: 1, labels: '{alertname="KubeProxyPyConnectionsTurnedAway", service="cart"}'}
          - {value: 1, labels: '{alertname="KubeProxyDoctorError", node="walled"}'}
          - {value: 1, labels: '{alertname="KubeProxyDoctorWarning", node="crowded"}'}
          - {value: 1, labels: '{alertname="KubeProxyDoctorSilent", node="dead"}'}
          - {value: 1, labels: '{alertname="KubeProxyDoctorSilent", node="stuck"}'}
