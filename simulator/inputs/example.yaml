# A small shop, as it would be written before it is ever applied.
apiVersion: v1
kind: Service
metadata: {name: storefront, namespace: shop}
spec:
  type: LoadBalancer
  # Keeps the customer's address, so only nodes that run a storefront pod can take the traffic.
  externalTrafficPolicy: Local
  loadBalancerIP: 198.51.100.10
  selector: {app: storefront}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: storefront, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      containers:
        - name: storefront
          image: storefront:1.0
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8443}
---
apiVersion: v1
kind: Service
metadata: {name: admin, namespace: shop}
spec:
  type: LoadBalancer
  loadBalancerIP: 198.51.100.11
  # The office.
  loadBalancerSourceRanges: [203.0.113.0/28]
  selector: {app: storefront}
  ports:
    - {name: https, port: 443, targetPort: admin}
---
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec:
  sessionAffinity: ClientIP
  ipFamilyPolicy: PreferDualStack
  selector: {app: cart}
  ports:
    - {name: grpc, port: 7070}
---
apiVersion: v1
kind: Service
metadata: {name: cart-metrics, namespace: shop}
spec:
  type: NodePort
  selector: {app: cart}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics, nodePort: 30090}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec:
  replicas: 3
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: cart
          image: cart:1.0
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9090}
---
# A database outside the cluster.
apiVersion: v1
kind: Service
metadata: {name: orders-db, namespace: shop}
spec:
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: orders-db
  namespace: shop
  labels: {kubernetes.io/service-name: orders-db}
addressType: IPv4
ports:
  - {name: postgres, port: 5432}
endpoints:
  - addresses: [203.0.113.200]
---
apiVersion: v1
kind: Service
metadata: {name: dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  internalTrafficPolicy: Local
  selector: {app: dns}
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dns, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: dns}
  template:
    metadata:
      labels: {app: dns}
    spec:
      containers:
        - name: dns
          image: dns:1.0
