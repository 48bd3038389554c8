apiVersion: v2
name: kube-proxy-py
description: Watch a cluster's kube-proxy, try kube-proxy-py on some nodes, or run it on all
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
