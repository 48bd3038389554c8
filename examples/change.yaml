# The Service in cluster.yaml, edited to keep the client's address. What else does that change?
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  selector: {app: api}
  ports: [{name: http, port: 80, targetPort: 8080}]
