scenarioVersion: 1
description: Who counts as a pod, in each detection mode and with none, and --masquerade-all.
families: [IPv4, IPv6]
flags: [--masquerade-all]
pods: {client: node-1, far-client: node-2, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec: {ports: [{port: 80}]}
  - <<: *service
    metadata: {name: internal-local}
    spec: {internalTrafficPolicy: Local, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: external-local}
    spec: &external-local {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: elsewhere}
    spec: *external-local

endpoints:
  web: [web-1, web-2]
  internal-local: [web-1, web-2]
  external-local: [web-1, web-2]
  elsewhere: [web-2]

steps:
  - name: --masquerade-all masquerades pods through a ClusterIP
    send: {from: client, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], masqueraded: true}
  - send: {from: [client, outside], to: svc/internal-local:80}
    expect: {endpoints: [web-1], source: gateway/node-1}
  - name: it leaves the other frontends alone
    send: {from: outside, to: [nodeport/external-local:80, lb/external-local:80]}
    expect: {endpoints: [web-1], source: outside}
  - name: ClusterCIDR takes another node's pod for a pod
    send: {from: far-client, to: nodeport/external-local:80, via: node-2}
    expect: {endpoints: [web-1, web-2], source: far-client}
    expectIn: {ipvs: {endpoints: [web-2], source: far-client}}

  - restart: {flags: [--cluster-cidr=]}
  - name: with no detector, only a hairpin is masqueraded through a ClusterIP
    send: {from: web-1, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], masqueraded: [web-1]}
  - send: {from: outside, to: svc/internal-local:80}
    expect: {endpoints: [web-1], source: outside}
  - send: {from: node/node-1, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], source: node/node-1}
    expectIn: {ipvs: {endpoints: [web-1, web-2], masqueraded: true}}
  - name: and pods count as outside
    send: {from: client, to: lb/external-local:80}
    expect: {endpoints: [web-1], source: client}
  - send: {from: client, to: lb/elsewhere:80}
    expect: dropped
    upstreamDiffers: {ipvs: It falls back to the other nodes' endpoints.}
  - send: {from: node/node-1, to: lb/elsewhere:80}
    expect: {endpoints: [web-2], source: node/node-1}
    upstreamDiffers: {ipvs: It doesn't masquerade the node under the Local policy.}

  - restart: {flags: [--detect-local-mode=NodeCIDR]}
  - &own-pods
    name: the node's own pods are pods
    send: {from: client, to: [svc/elsewhere:80, lb/elsewhere:80]}
    expect: {endpoints: [web-2], source: client}
  - &outsiders
    name: outside traffic is not
    send: {from: outside, to: svc/web:80}
    expect: {endpoints: [web-1, web-2], masqueraded: true}
  - &other-pods
    name: nor are another node's pods
    send: {from: far-client, to: nodeport/external-local:80, via: node-1}
    expect: {endpoints: [web-1], source: far-client}

  - restart: {flags: [--detect-local-mode=BridgeInterface, --pod-bridge-interface=cni0]}
  - *own-pods
  - *outsiders
  - *other-pods

  - restart: {flags: [--detect-local-mode=InterfaceNamePrefix, --pod-interface-name-prefix=cni]}
  - *own-pods
  - *outsiders
  - *other-pods
