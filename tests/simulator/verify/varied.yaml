# The cluster whose rules are mutated: each kind of rule that a mode writes is needed here.
scenarioVersion: 1
pods: {web-1: node-1, web-2: node-2, web-3: node-1}
objects:
  - apiVersion: v1
    kind: Node
    metadata: {name: node-1}
    status:
      addresses: [{type: InternalIP, address: 192.0.2.11}, {type: InternalIP, address: 192.0.2.99}]
  - {apiVersion: v1, kind: Node, metadata: {name: node-2}}
  - &service
    apiVersion: v1
    kind: Service
    metadata: {name: web}
    spec:
      type: LoadBalancer
      externalIPs: [198.51.100.1]
      loadBalancerSourceRanges: [203.0.113.0/28, 192.0.2.0/24]
      ports: &ports
        - {name: tcp, port: 80}
        - {name: udp, port: 53, protocol: UDP}
        - {name: sctp, port: 3868, protocol: SCTP}
  - <<: *service
    metadata: {name: local}
    spec:
      type: LoadBalancer
      externalIPs: [198.51.100.2]
      externalTrafficPolicy: Local
      internalTrafficPolicy: Local
      ports: *ports
  - <<: *service
    metadata: {name: elsewhere}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      internalTrafficPolicy: Local
      ports: [{port: 80}]
  - <<: *service
    metadata: {name: empty}
    spec:
      type: LoadBalancer
      externalIPs: [192.0.2.99, 198.51.100.3]
      loadBalancerSourceRanges: [203.0.113.0/28]
      ports: [{port: 80, nodePort: 30080}]
  # A program on the node listens where `empty` must reject.
  - <<: *service
    metadata: {name: host-daemon}
    spec: {ports: [{name: a, port: 80}, {name: b, port: 30080}]}
  - <<: *service
    metadata: {name: sticky}
    spec:
      type: LoadBalancer
      externalTrafficPolicy: Local
      sessionAffinity: ClientIP
      ports: [{port: 80}]
endpoints:
  web: [web-1, web-2]
  local: [web-1, web-2, web-3]
  elsewhere: [web-2]
  host-daemon: [{name: node/node-1, state: unready}]
  sticky: [web-1, web-2, web-3]
steps:
  - {send: {from: outside, to: lb/local:80}, expect: {endpoints: [web-1, web-3]}}
