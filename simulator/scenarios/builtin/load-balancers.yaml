scenarioVersion: 1
description: loadBalancerSourceRanges, ipMode, and entries of the other family.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2}
addresses:
  friend: [203.0.113.130, "2001:db8:f00d::1"]

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: guarded}
    spec:
      type: LoadBalancer
      externalIPs: [198.51.100.1, "2001:db8:e::1"]
      loadBalancerSourceRanges: [" 203.0.113.128/25 ", 203.0.113.128/28, "2001:db8:f00d::/48"]
      ports: [{port: 80}]
    status:
      loadBalancer:
        ingress:
          - {ip: 198.51.100.101}
          - {ip: 198.51.100.102, ipMode: VIP}
          - {ip: "2001:db8:e::101"}
          - {hostname: lb.example.com}
  - <<: *service
    metadata: {name: same-address}
    spec:
      type: LoadBalancer
      loadBalancerSourceRanges: [203.0.113.10/32, "2001:db8:ffff::10/128"]
      ports: [{name: https, port: 443}, {name: quic, port: 80, protocol: UDP}]
  - <<: *service
    metadata: {name: for-nodes}
    spec: {type: LoadBalancer, loadBalancerSourceRanges: [192.0.2.0/24], ports: [{port: 80}]}
    status: {loadBalancer: {ingress: [{ip: 198.51.100.103}, {ip: "2001:db8:e::103"}]}}
  - <<: *service
    metadata: {name: proxied}
    spec: {type: LoadBalancer, ports: [{port: 80}]}
    status:
      loadBalancer:
        ingress: [{ip: 198.51.100.104, ipMode: Proxy}, {ip: "2001:db8:e::104", ipMode: Proxy}]
  - <<: *service
    metadata: {name: ipv4-only}
    spec:
      type: LoadBalancer
      ipFamilyPolicy: SingleStack
      externalIPs: ["2001:db8:e::5", 198.51.100.5]
      loadBalancerSourceRanges: ["2001:db8:f00d::/48"]
      ports: [{port: 80}]
    status: {loadBalancer: {ingress: [{ip: "2001:db8:e::105"}, {ip: 198.51.100.105}]}}

endpoints:
  guarded: [web-1]
  same-address: [web-2]
  for-nodes: [web-2]
  proxied: [web-1]
  ipv4-only: [web-1]

steps:
  - name: a source inside a range reaches every load balancer address
    send: {from: friend, to: lb/guarded:80}
    expect: {endpoints: [web-1]}
  - name: any other is dropped, pods and the node too
    send: {from: [outside, client, node/node-1], to: lb/guarded:80}
    expect: dropped
    expectIn: {kernelspace: {endpoints: [web-1]}}
  - name: the ranges guard nothing else
    send: {from: outside, to: [svc/guarded:80, nodeport/guarded:80, external/guarded:80]}
    expect: {endpoints: [web-1]}
  - name: each port and protocol of a shared address has its own ranges
    send: {from: outside, to: [lb/same-address:https, lb/same-address:quic]}
    expect: {endpoints: [web-2]}
  - send: {from: friend, to: [lb/same-address:https, lb/same-address:quic]}
    expect: dropped
    expectIn: {kernelspace: {endpoints: [web-2]}}

  - name: a range that covers the node lets it in
    send: {from: node/node-1, to: lb/for-nodes:80}
    expect: {endpoints: [web-2], source: node/node-1}
  - families: [IPv4]
    send: {from: outside, to: lb/for-nodes:80}
    expect: dropped
    expectIn: {kernelspace: {endpoints: [web-2]}}
  - name: a family with no range is unrestricted
    families: [IPv6]
    send: {from: outside, to: lb/for-nodes:80}
    expect: {endpoints: [web-2]}

  - name: ipMode Proxy leaves the address to the load balancer
    send: {from: client, to: lb/proxied:80}
    expect: unreachable
  - send: {from: outside, to: nodeport/proxied:80}
    expect: {endpoints: [web-1]}

  - name: entries of the other family are skipped, and the rest are served
    families: [IPv4]
    send: {from: outside, to: [external/ipv4-only:80, lb/ipv4-only:80]}
    expect: {endpoints: [web-1]}
  - families: [IPv6]
    send: {from: client, to: [external/ipv4-only:80, lb/ipv4-only:80]}
    expect: unreachable
