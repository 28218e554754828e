# Every API server reports on all objects, so those figures are merged with `max`. Requests add up, with `sum`.
# A burn rate of 1 spends exactly the errors that an objective allows.
groups:
  - name: setpoint-objects
    rules:
      - record: kind:setpoint_objects:max
        expr: max by (group, kind) (setpoint_objects)
      - record: kind:setpoint_unconverged_objects:max
        expr: max by (group, kind, state, cause) (setpoint_unconverged_objects)

  # The objective: 99.9% of requests for resources get no 5xx. Streams and proxies pass on the faults of pods and nodes,
  # so they are left out.
  - name: setpoint-api-objective
    rules:
      - record: setpoint:api_requests:increase
        labels: {window: 5m}
        expr: |
          sum by (code) (increase(apiserver_request_total{
            job="setpoint-apiserver", resource!="", subresource!~"attach|exec|log|portforward|proxy"}[5m]))
      - record: setpoint:api_requests:increase
        labels: {window: 30m}
        expr: |
          sum by (code) (increase(apiserver_request_total{
            job="setpoint-apiserver", resource!="", subresource!~"attach|exec|log|portforward|proxy"}[30m]))
      - record: setpoint:api_requests:increase
        labels: {window: 1h}
        expr: |
          sum by (code) (increase(apiserver_request_total{
            job="setpoint-apiserver", resource!="", subresource!~"attach|exec|log|portforward|proxy"}[1h]))
      - record: setpoint:api_requests:increase
        labels: {window: 6h}
        expr: |
          sum by (code) (increase(apiserver_request_total{
            job="setpoint-apiserver", resource!="", subresource!~"attach|exec|log|portforward|proxy"}[6h]))
      - record: setpoint:api_errors:increase
        expr: |
          sum by (window) (setpoint:api_requests:increase{code=~"5.."})
            or 0 * sum by (window) (setpoint:api_requests:increase)
      - record: setpoint:api_budget:burn_rate
        expr: setpoint:api_errors:increase / (sum by (window) (setpoint:api_requests:increase) > 0) / 0.001

  # The objective: on average, 99% of workloads are not more than 15 minutes behind. It counts what is waiting, since a
  # histogram of finished rollouts never sees the one that is stuck.
  #
  # Pods and ReplicaSets would count the same trouble again. A Job is behind for as long as it runs, and a Service,
  # Ingress or claim may wait by design. To add a custom kind, name its group and kind in this selector.
  - name: setpoint-convergence-objective
    rules:
      - record: kind:setpoint_workloads_late:max
        expr: |
          max by (group, kind) (
            setpoint_pending_objects{group=~"apps", kind=~"DaemonSet|Deployment|StatefulSet", longer_than="900"})
      # One node that is down makes every DaemonSet drift, however large the cluster is.
      - record: setpoint:workloads_late:sum
        expr: |
          sum(clamp_min(kind:setpoint_workloads_late:max - (
            sum by (group, kind) (kind:setpoint_unconverged_objects:max{kind="DaemonSet", cause="drift"})
              or 0 * kind:setpoint_workloads_late:max), 0))
      - record: setpoint:workloads:sum
        expr: sum(max by (group, kind) (setpoint_objects) and kind:setpoint_workloads_late:max)
      - record: setpoint:convergence_budget:burn_rate
        labels: {window: 5m}
        expr: sum_over_time(setpoint:workloads_late:sum[5m]) / sum_over_time(setpoint:workloads:sum[5m]) / 0.01
      - record: setpoint:convergence_budget:burn_rate
        labels: {window: 30m}
        expr: sum_over_time(setpoint:workloads_late:sum[30m]) / sum_over_time(setpoint:workloads:sum[30m]) / 0.01
      - record: setpoint:convergence_budget:burn_rate
        labels: {window: 1h}
        expr: sum_over_time(setpoint:workloads_late:sum[1h]) / sum_over_time(setpoint:workloads:sum[1h]) / 0.01
      - record: setpoint:convergence_budget:burn_rate
        labels: {window: 6h}
        expr: sum_over_time(setpoint:workloads_late:sum[6h]) / sum_over_time(setpoint:workloads:sum[6h]) / 0.01
