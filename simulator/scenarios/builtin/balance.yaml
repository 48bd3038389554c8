scenarioVersion: 1
description: The annotation kube-proxy-py/balance. No release may change whom a client gets.
families: [IPv4, IPv6]
modes: [nftables]
pods: {client: node-1, web-1: node-1, web-2: node-2, web-3: node-1, web-4: node-2}
addresses:
  alpha: [203.0.113.1, "2001:db8:ffff::1"]
  beta: [203.0.113.4, "2001:db8:ffff::2"]

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web, annotations: {kube-proxy-py/balance: source-hash}}
    spec: {type: LoadBalancer, ports: [{port: 80}]}
  - <<: *service
    metadata:
      name: split
      annotations: {kube-proxy-py/balance: source-hash, kube-proxy-py/split: "web-1=1,web-*=1"}

endpoints:
  web: &all [web-1, web-2, web-3, web-4]
  split: *all

steps:
  - name: the address picks the endpoint
    families: [IPv4]
    send: &alpha {from: alpha, via: node-1, to: lb/web:80, remember: alpha}
    expect: {endpoints: [web-2]}
  - {families: [IPv6], send: *alpha, expect: {endpoints: [web-3]}}
  - name: and another address picks another
    families: [IPv4]
    send: &beta {from: beta, via: node-1, to: lb/web:80}
    expect: {endpoints: [web-1]}
  - {families: [IPv6], send: *beta, expect: {endpoints: [web-1]}}
  - &everywhere
    name: every node and frontend agrees
    send: {from: alpha, via: node-2, to: [lb/web:80, nodeport/web:80]}
    expect: {sameAs: alpha, masqueraded: true}
  - {send: {from: client, to: svc/web:80, remember: pod}, expect: {endpoints: *all}}
  - &pod
    name: also for a pod
    send: {from: client, to: [svc/web:80, lb/web:80]}
    expect: {sameAs: pod}
  - {send: {from: beta, via: node-1, to: lb/split:80, remember: group}, expect: delivered}
  - name: and with a split
    send: {from: beta, via: node-2, to: lb/split:80}
    expect: {sameAs: group}

  - restart: true
  - *everywhere
  - *pod

  - endpoints: {web: [web-1, web-2, web-3]}
  - {name: a client stays when another endpoint goes, <<: *everywhere}
  - endpoints: {web: [web-1]}
  - name: and moves when its own does
    send: {from: alpha, via: node-2, to: lb/web:80}
    expect: {endpoints: [web-1]}
  - endpoints: {web: [web-4, web-3, web-2, web-1]}
  - {name: until that is back, <<: *everywhere}
