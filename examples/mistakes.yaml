# Two Services that Kubernetes accepts, and that don't work.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart}
spec:
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: cart
          image: registry.example/cart
          ports: [{containerPort: 3000}]
---
apiVersion: v1
kind: Service
metadata: {name: cart}
spec:
  selector: {app: cart}
  ports: [{port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: cart-public}
spec:
  type: LoadBalancer
  selector: {app: crat}
  ports: [{port: 80, targetPort: 3000}]
