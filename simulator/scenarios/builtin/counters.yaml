scenarioVersion: 1
description: What --service-metrics counts. Refusals are tried with UDP, which doesn't retry.
families: [IPv4, IPv6]
modes: [nftables]
flags: [--service-metrics]
config: {nftables: {minSyncPeriod: 1ms}}
pods: {client: node-1, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web, annotations: {kube-proxy-py/port-ranges: 9000-9100}}
    spec: {type: LoadBalancer, ports: [{name: http, port: 80}]}
  - <<: *service
    metadata: {name: sticky}
    spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: local}
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: &udp [{port: 53, protocol: UDP}]}
  - <<: *service
    metadata: {name: guarded}
    spec: {type: LoadBalancer, loadBalancerSourceRanges: [100.64.0.0/10, "100::/64"], ports: *udp}

endpoints:
  web: [web-1, web-2]
  sticky: [web-1, web-2]
  local: [web-2]
  guarded: []

steps:
  - &forwarded
    name: a connection counts once, whatever its way
    send: {from: [client, node/node-2, outside], to: [lb/web:80, nodeport/web:80]}
    expect: delivered
    counted: {web:http: forwarded}
  - {send: {from: client, to: svc/sticky:80}, expect: delivered, counted: {sticky:80: forwarded}}
  - send: {from: client, to: svc/web:9000}
    expect: delivered
    counted: {web:TCP-ranges: forwarded}
  - send: {from: client, to: svc/guarded:53}
    expect: rejected
    counted: {guarded:53: no_endpoints}
  - send: {from: outside, via: node-1, to: lb/local:53}
    expect: dropped
    counted: {local:53: no_local_endpoint}
  - send: {from: outside, to: lb/guarded:53}
    expect: dropped
    counted: {guarded:53: source_not_allowed}
  - send: &flow {from: client, to: svc/web:80, flow: open}
    expect: delivered
    counted: {web:http: forwarded}
  - {name: its later packets don't, send: *flow, expect: delivered, counted: {}}
  - name: nor does a port that no Service has
    send: {from: client, to: svc/web:81}
    expect: rejected
    counted: {}

  - endpoints: {web: [web-2]}
  - *forwarded
