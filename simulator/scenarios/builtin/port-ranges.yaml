scenarioVersion: 1
description: The annotation kube-proxy-py/port-ranges.
families: [IPv4, IPv6]
modes: [nftables]
pods: {client: node-1, media-1: node-1, media-2: node-2, other-1: node-2}
addresses:
  shared: [198.51.100.7, "2001:db8:2::7"]
  stranger: [100.64.0.9, "2001:db8:fffe::9"]

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata:
      name: media
      annotations: &ranges {kube-proxy-py/port-ranges: "10000-20000/UDP,5060-5070"}
    spec:
      type: LoadBalancer
      externalIPs: &shared [198.51.100.7, "2001:db8:2::7"]
      loadBalancerSourceRanges: [203.0.113.0/24, "2001:db8:ffff::/48"]
      ports: [{port: 5065, targetPort: 8080}]
  - <<: *service
    metadata: {name: other}
    spec: {externalIPs: *shared, ports: [{port: 5066}]}
  - <<: *service
    metadata: {name: local, annotations: *ranges}
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: &ports [{port: 80}]}

endpoints:
  media: [media-1, media-2]
  other: [other-1]
  local: [media-2]

steps:
  - name: a port in a range stays as it is
    send: {from: [client, node/node-2], to: [svc/media:10000, external/media:10000]}
    expect: {endpoints: [media-1:10000, media-2:10000]}
  - send: {from: outside, to: lb/media:20000}
    expect: {endpoints: [media-1:20000, media-2:20000], masqueraded: true}
  - send: {from: client, to: svc/media:5070}
    expect: {endpoints: [media-1:5070, media-2:5070], source: client}
  - name: the ports beside it, and other protocols, are not served
    send: {from: client, to: [svc/media:9999, svc/media:20001, svc/media:5060], protocol: UDP}
    expect: rejected
  - send: {from: client, to: [svc/media:5059, svc/media:5071, svc/media:10000], protocol: TCP}
    expect: rejected
  - name: a declared port wins
    send: {from: client, to: svc/media:5065}
    expect: {endpoints: [media-1:8080, media-2:8080]}
  - name: even another Service's
    send: {from: [client, outside], to: shared:5066}
    expect: {endpoints: [other-1]}
  - name: source ranges apply
    send: {from: stranger, to: [lb/media:5060, lb/media:15000]}
    expect: dropped
  - name: and so do traffic policies
    send: {from: outside, via: node-1, to: lb/local:15000}
    expect: dropped
  - send: {from: outside, via: node-2, to: lb/local:15000}
    expect: {endpoints: [media-2:15000], source: outside}
  - {send: &flow {from: client, to: svc/local:12345, flow: call}, expect: {endpoints: [media-2]}}

  - endpoints: {local: [media-1], media: []}
  - {name: a flow follows a new endpoint, send: *flow, expect: {endpoints: [media-1:12345]}}
  - name: without endpoints a range rejects
    send: {from: [client, outside], to: [external/media:5060, external/media:15000]}
    expect: rejected

  - apply:
      - &local
        <<: *service
        metadata: {name: local, annotations: *ranges}
        spec: {ports: [{port: 12345, targetPort: 7000, protocol: UDP}]}
  - {name: or a port that is declared, send: *flow, expect: {endpoints: [media-1:7000]}}
  - apply: [{<<: *local, spec: {ports: *ports}}]
  - {name: and comes back to the range, send: *flow, expect: {endpoints: [media-1:12345]}}

  - apply: [{<<: *service, metadata: {name: local}, spec: {ports: *ports}}]
  - {name: a flow ends with its range, send: *flow, expect: rejected}
