apiVersion: platform.example/v1
kind: Tenant
metadata:
  name: acme
spec:
  gigabytes: 20
