# The name sorts first for `kubectl apply`, which goes by file name. `setpoint up --apply` takes any order.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
