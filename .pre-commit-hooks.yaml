- id: kube-proxy-sim-check
  name: kube-proxy-sim check
  description: Find why a Kubernetes Service won't work.
  entry: kube-proxy-sim check
  args: [.]
  language: python
  # A Service is judged together with its pods and routes, which other files may hold.
  pass_filenames: false
  files: \.(ya?ml|json|tpl)$
