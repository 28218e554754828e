# promtool test rules deploy/monitoring/tests/*.yaml
rule_files: [../records.yaml, ../alerts.yaml]
evaluation_interval: 1m
# Without an order, an alert may be evaluated before what it reads is recorded.
group_eval_order:
  [setpoint-objects, setpoint-api-objective, setpoint-convergence-objective, setpoint-budgets, setpoint-drift]

tests:
  - name: errors on one of two servers count against the requests of both, until they stop
    interval: 1m
    input_series:
      - series: apiserver_request_total{job="setpoint-apiserver", instance="a", resource="pods", code="200"}
        values: 0+4950x120
      - series: apiserver_request_total{job="setpoint-apiserver", instance="b", resource="pods", code="200"}
        values: 0+5000x120
      - series: apiserver_request_total{job="setpoint-apiserver", instance="a", resource="pods", code="500"}
        values: 0+50x70 3500x50
    promql_expr_test:
      - expr: round(setpoint:api_budget:burn_rate{window="1h"}, 0.01)
        eval_time: 70m
        exp_samples: [{labels: '{window="1h"}', value: 5}]
    alert_rule_test:
      - alertname: SetpointApiBudgetBurn
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, window: 1h}
            exp_annotations:
              summary: API requests fail at over 4 times the rate that the objective allows.
              runbook_url: docs/runbooks.md#setpointapibudgetburn
          - &api-warning
            exp_labels: {severity: warning, window: 6h}
            exp_annotations:
              summary: API requests fail at over twice the rate that the objective allows.
              runbook_url: docs/runbooks.md#setpointapibudgetburn
      # At both times the long window is still over its limit.
      - {alertname: SetpointApiBudgetBurn, eval_time: 74m, exp_alerts: [*api-warning]}
      - {alertname: SetpointApiBudgetBurn, eval_time: 100m}

  - name: errors at three times the budget only warn, and a spike on top does not page
    interval: 1m
    input_series:
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="200"}
        values: 0+997x80
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="503"}
        values: 0+3x70 220+10x5
    alert_rule_test:
      - {alertname: SetpointApiBudgetBurn, eval_time: 76m, exp_alerts: [*api-warning]}

  - name: errors at one and a half times the budget are let be
    interval: 1m
    input_series:
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="200"}
        values: 0+1997x40
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="503"}
        values: 0+3x40
    alert_rule_test:
      - {alertname: SetpointApiBudgetBurn, eval_time: 40m}

  - name: a few errors on a quiet cluster, and those that are not the server's, are let be
    interval: 1m
    input_series:
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="200"}
        values: 0+5x40
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="500"}
        values: 0x9 1x9 2x9 3x9
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", code="403"}
        values: 0+5x40
      - series: apiserver_request_total{job="setpoint-apiserver", resource="pods", subresource="proxy", code="503"}
        values: 0+5x40
      - series: apiserver_request_total{job="setpoint-apiserver", subresource="/readyz", code="500"}
        values: 0+5x40
      - series: apiserver_request_total{job="another-cluster", resource="pods", code="500"}
        values: 0+5x40
    alert_rule_test:
      - {alertname: SetpointApiBudgetBurn, eval_time: 33m}

  - name: one late workload in ten pages, whichever of two servers reports it, until it arrives
    interval: 1m
    input_series:
      - series: setpoint_objects{instance="a", group="apps", kind="Deployment"}
        values: 10x180
      - series: setpoint_objects{instance="b", group="apps", kind="Deployment"}
        values: 10x90 stale
      - series: setpoint_objects{instance="a", kind="Pod"}
        values: 1000x180
      - series: setpoint_pending_objects{instance="a", group="apps", kind="Deployment", longer_than="900"}
        values: 0x59 1x59 0x60
      - series: setpoint_pending_objects{instance="b", group="apps", kind="Deployment", longer_than="900"}
        values: 0x59 1x30 stale
    promql_expr_test:
      - expr: round(setpoint:convergence_budget:burn_rate{window="5m"}, 0.01)
        eval_time: 80m
        exp_samples: [{labels: '{window="5m"}', value: 10}]
    alert_rule_test:
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 75m}
      - alertname: SetpointConvergenceBudgetBurn
        eval_time: 115m
        exp_alerts:
          - exp_labels: {severity: critical, window: 1h}
            exp_annotations:
              summary: Workloads are late at over 4 times the rate that the objective allows.
              runbook_url: docs/runbooks.md#setpointconvergencebudgetburn
          - &late-warning
            exp_labels: {severity: warning, window: 6h}
            exp_annotations:
              summary: Workloads are late at over twice the rate that the objective allows.
              runbook_url: docs/runbooks.md#setpointconvergencebudgetburn
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 126m, exp_alerts: [*late-warning]}
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 150m}

  - name: three late workloads in a hundred only warn
    interval: 1m
    input_series:
      - series: setpoint_objects{group="apps", kind="StatefulSet"}
        values: 100x20
      - series: setpoint_pending_objects{group="apps", kind="StatefulSet", longer_than="900"}
        values: 3x20
    alert_rule_test:
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 20m, exp_alerts: [*late-warning]}

  - name: short rollouts, long Jobs and claims that wait spend nothing
    interval: 1m
    input_series:
      - series: setpoint_objects{group="apps", kind="Deployment"}
        values: 2x20
      - series: setpoint_pending_objects{group="apps", kind="Deployment", longer_than="300"}
        values: 2x20
      - series: setpoint_pending_objects{group="apps", kind="Deployment", longer_than="900"}
        values: 0x20
      - series: setpoint_pending_objects{group="batch", kind="Job", longer_than="900"}
        values: 5x20
      - series: setpoint_pending_objects{kind="PersistentVolumeClaim", longer_than="900"}
        values: 5x20
    alert_rule_test:
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 20m}
  - name: one node that is down pages nobody through the DaemonSets
    interval: 1m
    input_series:
      - series: setpoint_objects{group="apps", kind="DaemonSet"}
        values: 5x60
      - series: setpoint_unconverged_objects{group="apps", kind="DaemonSet", state="progressing", cause="drift"}
        values: 5x60
      - series: setpoint_pending_objects{group="apps", kind="DaemonSet", longer_than="900"}
        values: 0x15 5x45
    alert_rule_test:
      - {alertname: SetpointConvergenceBudgetBurn, eval_time: 60m}
      - {alertname: SetpointMassDrift, eval_time: 60m}
