scenarioVersion: 1
description: What only Windows does, as upstream's source and Microsoft's documents describe it.
families: [IPv4, IPv6]
modes: [kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec: {type: LoadBalancer, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: local}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      healthCheckNodePort: 32000
      ports: [{port: 80}]
  - <<: *service
    metadata: {name: preserved, annotations: {preserve-destination: "true"}}

endpoints:
  web: [web-1, web-2]
  local: [web-2]
  preserved: [web-1, web-2]

steps:
  - name: the Local policy binds clients inside the cluster too, and nothing drops them
    send: {from: [client, node/node-1, outside], to: lb/local:80}
    expect: unreachable
  - send: {from: [client, outside], to: nodeport/local:80}
    expect: rejected
  - name: preserve-destination keeps traffic on the node, whatever the policy
    send: {from: outside, to: lb/preserved:80}
    expect: {endpoints: [web-1], source: outside}
  - send: {from: outside, to: nodeport/preserved:80}
    expect: {endpoints: [web-1], masqueraded: true}
  - name: a health check of the load balancer's IP goes nowhere
    send: {from: outside, to: lb/local:32000}
    expect: unreachable

  - restart: {flags: [--enable-dsr, --forward-healthcheck-vip]}
  - name: unless it is forwarded to the node
    send: {from: outside, to: lb/local:32000}
    expect: {endpoints: [gateway/node-1:32000]}
  - name: with DSR a pod keeps its address through a ClusterIP
    send: {from: client, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], source: client}
  - name: except towards itself
    send: {from: web-1, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], masqueraded: [web-1]}

  - endpoints: {web: []}
  - name: a Service without endpoints is not refused
    send: {from: [client, outside], to: [svc/web:80, lb/web:80]}
    expect: unreachable
