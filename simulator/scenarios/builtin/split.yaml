scenarioVersion: 1
description: The annotation kube-proxy-py/split.
families: [IPv4, IPv6]
modes: [nftables]
pods: {client: node-1, canary-1: node-2, web-1: node-1, web-2: node-2, web-3: node-1, spare: node-1}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web, annotations: &split {kube-proxy-py/split: "canary-*=3,web-*=2"}}
    spec: {type: LoadBalancer, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: local, annotations: *split}
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: sticky, annotations: *split}
    spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}
  - <<: *service
    metadata: {name: malformed, annotations: {kube-proxy-py/split: "canary-*=half"}}

endpoints:
  web: &all [canary-1, web-1, web-2, web-3, spare]
  local: *all
  sticky: [canary-1, spare]
  malformed: [canary-1, spare]

steps:
  - name: a group's share doesn't depend on its size, and a pod that matches nothing gets none
    send: {from: client, to: svc/web:80}
    expect: &shared
      endpoints: [canary-1, web-*]
      shares: {canary-1: 60, web-1: 13.33, web-2: 13.33, web-3: 13.33}
  - {send: {from: outside, via: node-2, to: lb/web:80}, expect: *shared}
  - name: a Local policy chooses the endpoints first
    send: {from: outside, via: node-1, to: lb/local:80}
    expect: {endpoints: [web-1, web-3], source: outside}
  - name: a malformed value counts as absent
    send: {from: client, to: svc/malformed:80}
    expect: {endpoints: [canary-1, spare]}
  - {send: {from: client, to: svc/sticky:80, remember: pin}, expect: {endpoints: [canary-1]}}

  - endpoints:
      web: [{name: canary-1, state: unready}, web-1, web-2, spare]
      local: [web-2, spare]
      sticky: *all
  - name: a group with no usable endpoint gives its share away
    send: {from: client, to: [svc/web:80, nodeport/web:80]}
    expect: {endpoints: [web-1, web-2]}
  - name: the rest are used when no other is left
    send: {from: outside, via: node-1, to: lb/local:80}
    expect: {endpoints: [spare]}
  - name: affinity keeps a client with its endpoint
    send: {from: client, to: svc/sticky:80}
    expect: {sameAs: pin}

  - apply:
      - <<: *service
        metadata: {name: sticky, annotations: {kube-proxy-py/split: "canary-*=0,web-2=1"}}
        spec: {sessionAffinity: ClientIP, ports: [{port: 80}]}
  - name: but only while that has a share
    send: {from: client, to: svc/sticky:80}
    expect: {endpoints: [web-2]}
