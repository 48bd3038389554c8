scenarioVersion: 1
description: Which endpoints are used, by their conditions and hints.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
nodes: {node-1: {zone: a}, node-2: {zone: b}}
pods: {client: node-1, far-client: node-2, web-1: node-1, web-2: node-2, web-3: node-1}
addresses:
  database: [203.0.113.200, "2001:db8:ffff::200"]

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: draining}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      internalTrafficPolicy: Cluster
      ports: [{port: 80}]
  - {<<: *service, metadata: {name: zoned}}
  - &plain {<<: *service, metadata: {name: by-node}, spec: {ports: [{port: 80}]}}
  - {<<: *plain, metadata: {name: listed-twice}}
  - {<<: *plain, metadata: {name: not-pods}}
  - <<: *plain
    metadata: {name: foreign, labels: {service.kubernetes.io/service-proxy-name: another}}

endpoints:
  draining: [{name: web-1, state: terminating}, web-2, {name: web-3, state: unready}]
  zoned: [{name: web-1, forZones: [a]}, {name: web-2, forZones: [b]}, {name: web-3, forZones: [b]}]
  by-node:
    - {name: web-1, forZones: [a], forNodes: [node-1]}
    - {name: web-2, forZones: [b], forNodes: [node-3]}
    - {name: web-3, forZones: [a], forNodes: [node-3]}
  listed-twice:
    - web-1
    - {name: web-1, state: terminating}
    - {name: web-2, state: terminating}
    - web-2
    - {name: web-2, port: 8080}
  not-pods: [node/node-1, node/node-2, database]
  foreign: [web-1]

steps:
  - name: ready endpoints come before terminating ones, and unready ones are never used
    send: {from: client, to: svc/draining:80}
    expect: {endpoints: [web-2]}
  - name: the node's last endpoint serves outside traffic while it terminates
    send: {from: outside, to: [lb/draining:80, nodeport/draining:80]}
    expect: {endpoints: [web-1], source: outside}
  - name: zone hints narrow the choice
    send: {from: client, to: svc/zoned:80}
    expect: {endpoints: [web-1]}
  - send: {from: far-client, to: svc/zoned:80}
    expect: {endpoints: [web-2, web-3]}
  - name: the Local policy ignores them
    send: {from: outside, to: lb/zoned:80}
    expect: {endpoints: [web-1, web-3]}
  - name: node hints come before zone hints
    send: {from: client, to: svc/by-node:80}
    expect: {endpoints: [web-1]}
  - name: a node that none names falls back to its zone
    send: {from: far-client, to: svc/by-node:80}
    expect: {endpoints: [web-2]}
  - name: the live copy of an endpoint wins, and one address may have two ports
    send: {from: client, to: svc/listed-twice:80}
    expect: {endpoints: [web-1:80, web-2:80, web-2:8080]}
    expectIn: {kernelspace: {endpoints: [web-1:80, web-2:80]}}
    upstreamDiffers: Which copy wins depends on their order.
  - name: endpoints may be nodes, or outside the cluster
    send: {from: client, to: svc/not-pods:80}
    expect: {endpoints: [node/node-1, node/node-2, database], source: client}
    expectIn: {kernelspace: {endpoints: [node/node-2, database], masqueraded: true}}
  - name: another proxy's Service is left alone
    send: {from: client, to: svc/foreign:80}
    expect: unreachable
    expectIn: {nftables: dropped}

  - endpoints:
      draining:
        - {name: web-1, state: stopped}
        - {name: web-2, state: terminating, forZones: [b]}
        - {name: web-3, state: terminating, forZones: [a]}
      zoned: [{name: web-1, state: unready, forZones: [a]}, {name: web-2, forZones: [b]}]
      by-node: [{name: web-1, forZones: [a], forNodes: [node-1]}, web-2]
      listed-twice: [web-2]
  - name: with none ready, all that still serve are used, whatever their hints
    send: {from: client, to: svc/draining:80}
    expect: {endpoints: [web-2, web-3]}
  - name: when the zone's endpoints are unready, every zone is used
    send: {from: client, to: svc/zoned:80}
    expect: {endpoints: [web-2]}
  - name: one endpoint without hints turns them off
    send: {from: client, to: svc/by-node:80}
    expect: {endpoints: [web-1, web-2]}
  - name: an endpoint that went is not used
    send: {from: client, to: svc/listed-twice:80}
    expect: {endpoints: [web-2:80]}

  - restart: true
  - endpoints:
      draining: [{name: web-1, state: stopped}, {name: web-2, state: unready}]
      listed-twice: [web-1, web-2]
  - name: it is used again when it returns, though the proxy restarted
    send: {from: client, to: svc/listed-twice:80}
    expect: {endpoints: [web-1, web-2]}
  - name: endpoints that don't serve count as none
    send: {from: [client, outside], to: [svc/draining:80, lb/draining:80]}
    expect: rejected
    expectIn: {kernelspace: unreachable}
