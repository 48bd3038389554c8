# Shaped like `kubectl get nodes,services,endpointslices -A -o yaml` on AWS, and shortened.
# Nodes have no podCIDR and share their subnets with the pods, which only the endpoints show.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-a
      resourceVersion: "101"
      labels: {topology.kubernetes.io/zone: eu-west-1a}
    status:
      addresses: [{type: InternalIP, address: 10.0.1.10}]
  - apiVersion: v1
    kind: Node
    metadata:
      name: node-b
      resourceVersion: "102"
      labels: {topology.kubernetes.io/zone: eu-west-1b}
    status:
      addresses: [{type: InternalIP, address: 10.0.2.10}]
  - apiVersion: v1
    kind: Service
    metadata: {name: api, namespace: default, resourceVersion: "103"}
    spec:
      type: NodePort
      clusterIP: 172.20.14.7
      externalTrafficPolicy: Cluster
      selector: {app: api}
      ports: [{name: http, protocol: TCP, port: 80, targetPort: 8080, nodePort: 31080}]
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata:
      name: api-x7k2p
      namespace: default
      resourceVersion: "104"
      labels:
        kubernetes.io/service-name: api
        endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io
    addressType: IPv4
    ports: [{name: http, protocol: TCP, port: 8080}]
    endpoints:
      - addresses: [10.0.1.57]
        conditions: {ready: true, serving: true, terminating: false}
        nodeName: node-a
        targetRef: {kind: Pod, namespace: default, name: api-6d5f9-b2x4q}
      - addresses: [10.0.2.91]
        conditions: {ready: false, serving: true, terminating: true}
        nodeName: node-b
        targetRef: {kind: Pod, namespace: default, name: api-7c8d4-m9w6z}
