scenarioVersion: 1
description: The annotation kube-proxy-py/close-connections.
families: [IPv4, IPv6]
modes: [nftables]
pods: {client: node-1, web-1: node-1, web-2: node-2, web-3: node-2}

objects:
  - &service
    apiVersion: v1
    kind: Service
    metadata:
      name: web
      annotations: &closing
        kube-proxy-py/close-connections: "true"
        kube-proxy-py/port-ranges: 9000-9100
    spec: {type: LoadBalancer, ports: [{port: 80}]}
  - {<<: *service, metadata: {name: near, annotations: *closing}}
  - {<<: *service, metadata: {name: plain}}

endpoints:
  web: [web-2]
  near: [web-1]
  plain: [web-2]

steps:
  - {send: &pod {from: client, to: svc/web:80, flow: pod}, expect: &old {endpoints: [web-2]}}
  - {send: &node {from: node/node-1, to: svc/web:80, flow: node}, expect: *old}
  - {send: &lb {from: outside, via: node-1, to: lb/web:80, flow: lb}, expect: *old}
  - {send: &port {from: outside, via: node-1, to: nodeport/web:80, flow: port}, expect: *old}
  - {send: &range {from: client, to: svc/web:9050, flow: range}, expect: *old}
  - {send: &plain {from: client, to: svc/plain:80, flow: plain}, expect: *old}
  - {send: &near {from: client, to: svc/near:80, flow: near}, expect: &own {endpoints: [web-1]}}

  - endpoints: {web: [{name: web-2, state: stopped}, web-3], near: [web-1, web-3]}
  - restart: true
  - {name: an endpoint that only terminates keeps its connections, send: *pod, expect: *old}
  - {send: *lb, expect: *old}

  - endpoints: {web: [web-3], plain: [web-3], near: [web-1]}
  - {name: they are reset once it has left, send: *pod, expect: rejected}
  - {send: *node, expect: rejected}
  - {send: *lb, expect: rejected}
  - {send: *port, expect: rejected}
  - {send: *range, expect: rejected}
  - {name: and the client reconnects, send: *pod, expect: &new {endpoints: [web-3]}}
  - {send: *lb, expect: *new}
  - {name: other endpoints' connections stay, send: *near, expect: *own}
  - {name: and so do those of a Service that doesn't ask, send: *plain, expect: *old}

  - endpoints: {near: []}
    delete: [Service/web]
  - {name: the last endpoint's are reset too, send: *near, expect: rejected}
  - {name: a Service that is deleted keeps them, send: *pod, expect: *new}
