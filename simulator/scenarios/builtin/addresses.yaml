scenarioVersion: 1
description: Which addresses and ports belong to a Service, and what happens to the rest.
families: [IPv4, IPv6]
modes: [nftables, iptables, ipvs, kernelspace]
pods: {client: node-1, web-1: node-1, web-2: node-2}
addresses:
  unallocated: [10.96.0.250, "fd00:10:96::fa"]
  shared: &shared [198.51.100.1, "2001:db8:e::1"]

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      type: LoadBalancer
      clusterIPs: [10.96.0.200, "fd00:10:96::c8"]
      clusterIP: 10.96.0.200
      externalIPs: *shared
      ports: [{port: 80, nodePort: 30080}]
  - <<: *service
    metadata: {name: other-port}
    spec: {externalIPs: *shared, ports: [{port: 81}]}
  - <<: *service
    metadata: {name: host-daemon}
    spec: {ports: [{port: 9100}]}

endpoints:
  web: [web-1]
  other-port: [web-2]
  host-daemon: [node/node-1]

steps:
  - name: an unused port or protocol of a ClusterIP, even one that the host listens on
    send: {from: [client, node/node-1], to: [svc/web:82, svc/web:9100]}
    expect: rejected
    expectIn: {iptables: unreachable, kernelspace: unreachable}
  - send: {from: client, to: svc/web:80, protocol: UDP}
    expect: rejected
    expectIn: {iptables: unreachable, kernelspace: unreachable}
  - name: an unused port of another frontend, even the NodePort's number
    send: {from: client, to: [external/web:82, lb/web:82, lb/web:30080]}
    expect: unreachable
    expectIn: {ipvs: rejected}
  - name: an address of the ServiceCIDR that no Service has
    send: {from: [client, node/node-1], to: unallocated:80}
    expect: unreachable
    expectIn: {nftables: dropped}

  - name: by default only nftables keeps NodePorts to the primary address
    send: {from: client, to: gateway/node-1:30080}
    expect: {endpoints: [web-1]}
    expectIn: {nftables: rejected}
  - name: only iptables serves them on loopback, and only for IPv4
    families: [IPv4]
    send: {from: node/node-1, to: localhost:30080}
    expect: rejected
    expectIn: {iptables: {endpoints: [web-1], source: gateway/node-1}}
  - families: [IPv6]
    send: {from: node/node-1, to: localhost:30080}
    expect: rejected

  # Ages are kept to the second.
  - wait: 1.1
  - name: a younger Service claims the same externalIP and port, and the ClusterIP
    apply:
      - <<: *service
        metadata: {name: a-latecomer}
        spec:
          externalIPs: [198.51.100.1, "2001:db8:e::1", 10.96.0.200, "fd00:10:96::c8"]
          ports: [{port: 80}]
    endpoints: {a-latecomer: [web-2]}
  - name: the older one keeps both, on every node
    send: {from: [client, node/node-2], to: [shared:80, svc/web:80]}
    expect: {endpoints: [web-1]}
    upstreamDiffers: Which Service wins is left to chance.
  - delete: [Service/a-latecomer, Service/other-port]
  - name: the address outlives the Services that shared it
    send: {from: [client, outside], to: shared:80}
    expect: {endpoints: [web-1]}

  - restart: {flags: [--nodeport-addresses=primary]}
  - send: {from: [client, outside], to: node/node-1:30080}
    expect: {endpoints: [web-1]}
  - send: {from: node/node-1, to: [gateway/node-1:30080, localhost:30080]}
    expect: rejected
    modes: &linux [nftables, iptables, ipvs]

  - restart: {flags: ["--nodeport-addresses=10.244.0.0/16", --iptables-localhost-nodeports=false]}
  - name: a range selects among the node's addresses
    send: {from: client, to: gateway/node-1:30080}
    expect: {endpoints: [web-1]}
  - families: [IPv4]
    send: {from: outside, to: node/node-1:30080}
    expect: rejected
    modes: *linux
  - name: a family with no range is served on every address but loopback
    families: [IPv6]
    send: {from: outside, to: node/node-1:30080}
    expect: {endpoints: [web-1]}
  - send: {from: node/node-1, to: localhost:30080}
    expect: rejected
