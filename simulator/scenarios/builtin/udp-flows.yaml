scenarioVersion: 1
description: UDP clients that keep one socket while the Service changes under them.
families: [IPv4, IPv6]
pods: {client: node-1, dns-1: node-1, dns-2: node-2, dns-3: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: dns}
    spec: {type: LoadBalancer, ports: [{port: 53, protocol: UDP}]}
  - {<<: *service, metadata: {name: steady}}

endpoints:
  steady: [dns-1, dns-2, dns-3]

steps:
  - name: clients start before there is an endpoint, or a Service
    send: &inside {from: client, to: svc/dns:53, flow: inside}
    expect: rejected
  - send: &outside {from: outside, to: nodeport/dns:53, flow: outside}
    expect: rejected
  - send: &early {from: outside, to: node/node-1:30053, protocol: UDP, flow: early}
    expect: rejected
  - send: {from: client, to: svc/steady:53, flow: steady, remember: steady}
    expect: {endpoints: [dns-1, dns-2, dns-3]}

  - apply:
      - <<: *service
        metadata: {name: late}
        spec: {type: NodePort, ports: [{port: 53, nodePort: 30053, protocol: UDP}]}
    endpoints: {dns: [dns-1], late: [dns-3]}
  - {name: they are served once there is one, send: *inside, expect: {endpoints: [dns-1]}}
  - {send: *outside, expect: {endpoints: [dns-1]}}
  - {send: *early, expect: {endpoints: [dns-3]}}

  - endpoints: {dns: [dns-2], late: [{name: dns-3, port: 5353}]}
  - {name: they follow a new endpoint, send: *inside, expect: {endpoints: [dns-2]}}
  - {send: *outside, expect: {endpoints: [dns-2]}}
  - {name: or a new port, send: *early, expect: {endpoints: [dns-3:5353]}}
  - &undisturbed
    name: other flows stay where they are
    send: {from: client, to: svc/steady:53, flow: steady}
    expect: {sameAs: steady}

  - restart: true
  - *undisturbed

  - endpoints: {dns: []}
    delete: [Service/late]
  - name: a flow ends when its Service scales to zero
    send: *inside
    expect: rejected
    upstreamDiffers: &kept {nftables: &why It leaves the flow with the old endpoint., iptables: *why}
  - {send: *outside, expect: rejected, upstreamDiffers: *kept}
  - {name: or is deleted, send: *early, expect: rejected, upstreamDiffers: *kept}

  - delete: [Service/steady]
  - send: {from: client, to: svc/steady:53, flow: steady}
    expect: unreachable
    expectIn: {nftables: dropped}
    upstreamDiffers: *kept
