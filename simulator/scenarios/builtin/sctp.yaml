scenarioVersion: 1
description: SCTP through each frontend, beside TCP on the same port.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: signalling}
    spec:
      type: LoadBalancer
      externalIPs: [198.51.100.1, "2001:db8:e::1"]
      ports:
        - {name: sctp, port: 3868, targetPort: 3869, protocol: SCTP}
        - {name: tcp, port: 3868}
  - <<: *service
    metadata: {name: local}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      loadBalancerSourceRanges: [203.0.113.0/24, "2001:db8:ffff::/48"]
      ports: [{port: 3868, protocol: SCTP}]

endpoints:
  signalling: [web-1, web-2]
  local: [web-1, web-2]

steps:
  - send: {from: client, to: svc/signalling:sctp}
    expect: {endpoints: [web-1:3869, web-2:3869], source: client}
    expectIn: {kernelspace: {endpoints: [web-1:3869, web-2:3869], masqueraded: true}}
  - send: {from: client, to: svc/signalling:tcp}
    expect: {endpoints: [web-1:3868, web-2:3868], source: client}
    expectIn: {kernelspace: {endpoints: [web-1:3868, web-2:3868], masqueraded: true}}
  - send:
      from: outside
      to: [nodeport/signalling:sctp, external/signalling:sctp, lb/signalling:sctp]
    expect: {endpoints: [web-1, web-2], masqueraded: true}
  - send: {from: outside, to: [nodeport/local:3868, lb/local:3868]}
    expect: {endpoints: [web-1], source: outside}
  - send: {from: client, to: lb/local:3868}
    expect: dropped
    expectIn: {kernelspace: {endpoints: [web-1], source: client}}
