scenarioVersion: 1
description: Each frontend under each traffic policy, from a pod, the node and outside.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      type: LoadBalancer
      externalIPs: [198.51.100.1, "2001:db8:e::1"]
      ports:
        - {name: http, port: 80, targetPort: 8080}
        - {name: dns, port: 53, targetPort: 5353, protocol: UDP}
  - <<: *service
    metadata: {name: internal-local}
    spec: {type: LoadBalancer, internalTrafficPolicy: Local, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: external-local}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      externalIPs: [198.51.100.2, "2001:db8:e::2"]
      ports: [{port: 80}]

endpoints:
  web: [web-1, web-2]
  internal-local: [web-1, web-2]
  external-local: [web-1, web-2]

steps:
  - name: a pod keeps its address through a ClusterIP
    send: {from: client, to: [svc/web:http, svc/external-local:80]}
    expect: {endpoints: [web-1, web-2], masqueraded: false}
    expectIn: {kernelspace: {endpoints: [web-1, web-2], masqueraded: true}}
  - name: each port has its own protocol and target
    send: {from: client, to: svc/web:dns}
    expect: {endpoints: [web-1:5353, web-2:5353], source: client}
    expectIn: {kernelspace: {endpoints: [web-1:5353, web-2:5353], masqueraded: true}}
  - name: a pod that reaches itself is masqueraded
    send: {from: web-1, to: svc/web:http}
    expect: {endpoints: [web-1:8080, web-2:8080], masqueraded: [web-1]}
    expectIn: {kernelspace: {endpoints: [web-1:8080, web-2:8080], masqueraded: true}}
  # Masquerade takes the outgoing interface's address, which towards web-2 is the one that the node
  # chose anyway. In IPVS mode the node sends from the Service's address.
  - name: the node is masqueraded through a ClusterIP and under the Cluster policy
    send: {from: node/node-1, to: [svc/web:http, lb/web:http, external/web:dns]}
    expect: {endpoints: [web-1, web-2], masqueraded: [web-1]}
    expectIn: {ipvs: {endpoints: [web-1, web-2], masqueraded: true}}
  - send: {from: node/node-1, to: nodeport/web:http}
    expect: {endpoints: [web-1, web-2], masqueraded: [web-1]}
  - name: outside traffic is masqueraded through a ClusterIP
    send: {from: outside, to: svc/web:http}
    expect: {endpoints: [web-1, web-2], masqueraded: true}
  - name: the Cluster policy masquerades every source
    send:
      from: [client, outside]
      to: [nodeport/web:http, nodeport/web:dns, external/web:http, lb/web:http]
    expect: {endpoints: [web-1, web-2], masqueraded: true}

  - name: internalTrafficPolicy Local keeps ClusterIP traffic on the node
    send: {from: client, to: svc/internal-local:80}
    expect: {endpoints: [web-1], source: client}
    expectIn: {kernelspace: {endpoints: [web-1], masqueraded: true}}
  - send: {from: [node/node-1, outside], to: svc/internal-local:80}
    expect: {endpoints: [web-1], source: gateway/node-1}
  - name: it leaves the other frontends alone
    send: {from: outside, to: [nodeport/internal-local:80, lb/internal-local:80]}
    expect: {endpoints: [web-1, web-2], masqueraded: true}

  - name: externalTrafficPolicy Local keeps outside traffic on the node, with its address
    send:
      from: outside
      to: &external-local [nodeport/external-local:80, external/external-local:80, lb/external-local:80]
    expect: {endpoints: [web-1], source: outside}
  - send: {from: outside, via: node-2, to: lb/external-local:80}
    expect: {endpoints: [web-2], source: outside}
  - name: pods still reach every endpoint, except through IPVS
    send: {from: client, to: *external-local}
    expect: {endpoints: [web-1, web-2], source: client}
    expectIn:
      ipvs: {endpoints: [web-1], source: client}
      kernelspace: {endpoints: [web-1], source: client}
  - name: so does the node, masqueraded
    send: {from: node/node-1, to: *external-local}
    expect: {endpoints: [web-1, web-2], masqueraded: [web-1]}
    expectIn:
      ipvs: {endpoints: [web-1], source: gateway/node-1}
      kernelspace: {endpoints: [web-1], masqueraded: false}
    upstreamDiffers: {ipvs: It doesn't masquerade the node under the Local policy.}

  - name: node-1 loses its endpoints
    endpoints: {internal-local: [web-2], external-local: [web-2]}
  - name: internalTrafficPolicy Local drops
    send: {from: [client, node/node-1, outside], to: svc/internal-local:80}
    expect: dropped
    expectIn: {kernelspace: unreachable}
    upstreamDiffers: {ipvs: It falls back to the other nodes' endpoints.}
  - name: externalTrafficPolicy Local drops outside traffic
    send: {from: outside, to: *external-local}
    expect: dropped
    modes: &linux [nftables, iptables, ipvs]
  - name: pods and the node go to another node
    send: {from: client, to: *external-local}
    expect: {endpoints: [web-2], source: client}
    modes: *linux
  - send: {from: node/node-1, to: *external-local}
    expect: {endpoints: [web-2], source: node/node-1}
    upstreamDiffers: {ipvs: It doesn't masquerade the node under the Local policy.}
    modes: *linux

  - name: no endpoint is left anywhere
    endpoints: {web: [], internal-local: [], external-local: []}
  - name: every frontend rejects, whatever its policy
    send:
      from: [client, outside]
      to:
        - svc/web:http
        - svc/web:dns
        - nodeport/web:http
        - external/web:http
        - lb/web:dns
        - svc/internal-local:80
        - nodeport/external-local:80
        - lb/external-local:80
    expect: rejected
    modes: *linux
  - send: {from: node/node-1, to: [svc/web:http, nodeport/web:http]}
    expect: rejected
    modes: *linux
  - send: {from: node/node-1, to: [external/web:http, lb/external-local:80]}
    expect: rejected
    expectIn: {kernelspace: unreachable}
    upstreamDiffers: {iptables: It rejects these addresses only on input and forwarding.}
