scenarioVersion: 1
description: The annotation kube-proxy-py/local-fallback.
families: [IPv4, IPv6]
pods: {client: node-1, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web, annotations: {kube-proxy-py/local-fallback: "true"}}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      internalTrafficPolicy: Local
      ports: [{port: 80}]
  - {<<: *service, metadata: {name: strict, annotations: {kube-proxy-py/local-fallback: "false"}}}

endpoints:
  web: [web-2]
  strict: [web-2]

steps:
  - name: a node with no endpoint uses the cluster's, and masquerades as the Cluster policy would
    send: &outside {from: outside, via: node-1, to: [lb/web:80, nodeport/web:80]}
    expect: {endpoints: [web-2], masqueraded: true}
  - send: &inside {from: client, to: svc/web:80}
    expect: {endpoints: [web-2], source: client}
  - name: where it would have dropped
    send: {from: outside, via: node-1, to: lb/strict:80}
    expect: dropped
  - {send: {from: client, to: svc/strict:80}, expect: dropped}

  - endpoints: {web: [web-1, web-2]}
  - name: with an endpoint of its own, the policy holds
    send: *outside
    expect: {endpoints: [web-1], source: outside}
  - {send: *inside, expect: {endpoints: [web-1], source: client}}

  - endpoints: {web: [{name: web-1, state: terminating}, web-2]}
  - {name: even while that one terminates, send: *outside, expect: {endpoints: [web-1]}}

  - endpoints: {web: []}
  - {name: with none anywhere it rejects, send: *inside, expect: rejected}
