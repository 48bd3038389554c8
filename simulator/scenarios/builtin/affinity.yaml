scenarioVersion: 1
description: ClientIP session affinity.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2, web-3: node-1}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: sticky}
    spec: {type: NodePort, sessionAffinity: ClientIP, ports: [{port: 80}]}
  - {<<: *service, metadata: {name: moving}}
  - <<: *service
    metadata: {name: sticky-local}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      sessionAffinity: ClientIP
      ports: [{port: 80}]
  - <<: *service
    metadata: {name: brief}
    spec:
      sessionAffinity: ClientIP
      sessionAffinityConfig: {clientIP: {timeoutSeconds: 1}}
      ports: [{port: 80}]

endpoints:
  sticky: [web-1, web-2, web-3]
  moving: [web-1]
  sticky-local: [web-1, web-2, web-3]
  brief: [web-1, web-2]

steps:
  - send: {from: client, to: svc/sticky:80, remember: first}
    expect: {endpoints: [web-1, web-2, web-3], source: client}
    expectIn: {kernelspace: {endpoints: [web-1, web-2, web-3], masqueraded: true}}
  - send: {from: outside, to: lb/sticky-local:80, remember: local}
    expect: {endpoints: [web-1, web-3], source: outside}
  - send: {from: client, to: svc/moving:80, remember: only}
    expect: {endpoints: [web-1]}

  - &stays
    name: a client stays with its endpoint
    send: {from: client, to: svc/sticky:80}
    expect: {sameAs: first, source: client}
    expectIn: {kernelspace: {sameAs: first, masqueraded: true}}
  - &stays-local
    name: also under externalTrafficPolicy Local
    send: {from: outside, to: lb/sticky-local:80}
    expect: {sameAs: local, source: outside}
  - name: and through another frontend, where the mode allows
    modes: [nftables, iptables]
    send: {from: client, to: nodeport/sticky:80}
    expect: {sameAs: first, masqueraded: true}

  - endpoints: {moving: [web-2, web-3, web-1]}
  - name: new endpoints don't move it
    send: {from: client, to: svc/moving:80}
    expect: {sameAs: only}
    modes: &linux [nftables, iptables, ipvs]

  - restart: true
  - *stays
  - *stays-local

  - endpoints: {moving: [web-2, web-3, {name: web-1, state: terminating}]}
  - name: it moves when its endpoint leaves the pool
    send: {from: client, to: svc/moving:80, remember: second}
    expect: {endpoints: [web-2, web-3]}
  - name: and stays with the new one
    send: {from: client, to: svc/moving:80}
    expect: {sameAs: second}

  # IPVS also keeps a client's choice for as long as it tracks any of its connections.
  - name: it is free again after the timeout
    modes: [nftables, iptables]
    send: {from: client, to: svc/brief:80, pause: 1.2}
    expect: {endpoints: [web-1, web-2]}
