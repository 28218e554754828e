# promtool test rules deploy/monitoring/tests/*.yaml
rule_files: [../records.yaml, ../alerts.yaml]
evaluation_interval: 1m
# Without an order, an alert may be evaluated before what it reads is recorded.
group_eval_order:
  [setpoint-objects, setpoint-api-objective, setpoint-convergence-objective, setpoint-budgets, setpoint-drift]

tests:
  - name: one server goes, and then the last
    interval: 1m
    input_series:
      - series: up{job="setpoint-apiserver", instance="a"}
        values: 1x9 0x30
      - series: up{job="setpoint-apiserver", instance="b"}
        values: 1x19 0x20
      - series: up{job="setpoint-scheduler", instance="c"}
        values: 1x19 0x20
      - series: up{job="something-else", instance="d"}
        values: 0x40
    alert_rule_test:
      - {alertname: SetpointTargetDown, eval_time: 14m}
      - alertname: SetpointTargetDown
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: setpoint-apiserver, instance: a}
            exp_annotations:
              summary: setpoint-apiserver at a cannot be scraped.
              runbook_url: docs/runbooks.md#setpointtargetdown
      - {alertname: SetpointApiDown, eval_time: 21m}
      - alertname: SetpointApiDown
        eval_time: 30m
        exp_alerts:
          - &api-down
            exp_labels: {severity: critical}
            exp_annotations:
              summary: No API server can be scraped, so the other alerts are blind.
              runbook_url: docs/runbooks.md#setpointapidown
      - {alertname: SetpointTargetDown, eval_time: 30m}

  - name: a job under another name is noticed
    interval: 1m
    input_series:
      - series: up{job="kubernetes"}
        values: 1x5
    alert_rule_test:
      - {alertname: SetpointApiDown, eval_time: 5m, exp_alerts: [*api-down]}

  - name: an empty cluster is quiet
    interval: 1m
    input_series:
      - series: up{job="setpoint-apiserver"}
        values: 1x60
      - series: apiserver_request_total{job="setpoint-apiserver", resource="namespaces", code="201"}
        values: 4x60
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m}

  - name: a Lease that no server sees renewed, but not a failover or one server's stale view
    interval: 1m
    input_series:
      - series: setpoint_leader_silence_seconds{instance="a", lease="kube-controller-manager"}
        values: 1 17 17 1 40+60x5
      - series: setpoint_leader_silence_seconds{instance="b", lease="kube-controller-manager"}
        values: 1 17 17 1 40+60x5
      - series: setpoint_leader_silence_seconds{instance="a", lease="kube-scheduler"}
        values: 1x9
      - series: setpoint_leader_silence_seconds{instance="b", lease="kube-scheduler"}
        values: 1+60x9
    alert_rule_test:
      - {alertname: SetpointControllerStopped, eval_time: 2m}
      - {alertname: SetpointControllerStopped, eval_time: 4m}
      - alertname: SetpointControllerStopped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, lease: kube-controller-manager}
            exp_annotations:
              summary: Nobody renews the Lease kube-controller-manager.
              runbook_url: docs/runbooks.md#setpointcontrollerstopped

  - name: an operator that has stopped, but not a controller that is busy
    interval: 1m
    input_series:
      - series: setpoint_unseen_longest_seconds{instance="a", group="example.com", kind="Widget"}
        values: 0+60x10
      - series: setpoint_unseen_longest_seconds{instance="b", group="example.com", kind="Widget"}
        values: 0+60x10
      - series: setpoint_unseen_longest_seconds{instance="a", kind="Pod"}
        values: 90x10
      - series: setpoint_unseen_longest_seconds{instance="b", kind="Pod"}
        values: 90x10
    alert_rule_test:
      - {alertname: SetpointChangesUnanswered, eval_time: 5m}
      - alertname: SetpointChangesUnanswered
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, group: example.com, kind: Widget}
            exp_annotations:
              summary: No controller has answered a change to a Widget.
              runbook_url: docs/runbooks.md#setpointchangesunanswered

  - name: a crash every five minutes, on two servers in turn, but not an upgrade's burst
    interval: 5m
    input_series:
      - series: setpoint_controller_restarts_total{instance="a", group="example.com", kind="Widget"}
        values: 0 1 1 2 2 3 3 4 4 5 5
      - series: setpoint_controller_restarts_total{instance="b", group="example.com", kind="Widget"}
        values: 0 0 1 1 2 2 3 3 4 4 5
      - series: setpoint_controller_restarts_total{instance="a", kind="Pod"}
        values: 0 0 50x8
    alert_rule_test:
      - {alertname: SetpointControllerRestarting, eval_time: 20m}
      - alertname: SetpointControllerRestarting
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, group: example.com, kind: Widget}
            exp_annotations:
              summary: The controller of Widget keeps starting again.
              runbook_url: docs/runbooks.md#setpointcontrollerrestarting

  - name: refusals that go on, but not a burst
    interval: 1m
    input_series:
      - series: setpoint_forbidden_requests_total{group="example.com", kind="Widget"}
        values: 0 1x16 2x16 3x16
      - series: setpoint_forbidden_requests_total{kind="Pod"}
        values: 0 100x50
      - series: setpoint_throttled_requests_total{group="example.com", kind="Widget"}
        values: 0+3x50
      - series: setpoint_throttled_requests_total{kind="Pod"}
        values: 0 100x50
    alert_rule_test:
      - {alertname: SetpointRequestsForbidden, eval_time: 19m}
      - alertname: SetpointRequestsForbidden
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, group: example.com, kind: Widget}
            exp_annotations:
              summary: Requests for Widget keep getting 403.
              runbook_url: docs/runbooks.md#setpointrequestsforbidden
      - {alertname: SetpointRequestsThrottled, eval_time: 4m}
      - alertname: SetpointRequestsThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, group: example.com, kind: Widget}
            exp_annotations:
              summary: Requests for Widget keep getting 429.
              runbook_url: docs/runbooks.md#setpointrequeststhrottled

  - name: many of a kind drift, but not a rollout, a small share, old failures, or a few that two servers report
    interval: 1m
    input_series:
      - series: setpoint_objects{instance="a", kind="Pod"}
        values: 20x10
      - series: setpoint_objects{instance="b", kind="Pod"}
        values: 20x10
      - series: setpoint_unconverged_objects{instance="a", kind="Pod", state="progressing", cause="drift"}
        values: 0 3x9
      - series: setpoint_unconverged_objects{instance="a", kind="Pod", state="failing", cause="drift"}
        values: 0 3x9
      - series: setpoint_unconverged_objects{instance="b", kind="Pod", state="failing", cause="drift"}
        values: 0 3x9
      - series: setpoint_unconverged_objects{instance="a", kind="Pod", state="failed", cause="drift"}
        values: 8x10
      - series: setpoint_objects{instance="a", group="apps", kind="Deployment"}
        values: 100x10
      - series: setpoint_unconverged_objects{group="apps", kind="Deployment", state="progressing", cause="change"}
        values: 80x10
      - series: setpoint_unconverged_objects{group="apps", kind="Deployment", state="progressing", cause="drift"}
        values: 15x10
      - series: setpoint_objects{instance="a", kind="Node"}
        values: 4x10
      - series: setpoint_unconverged_objects{instance="a", kind="Node", state="failing", cause="drift"}
        values: 3x10
      - series: setpoint_unconverged_objects{instance="b", kind="Node", state="failing", cause="drift"}
        values: 3x10
    alert_rule_test:
      - {alertname: SetpointMassDrift, eval_time: 5m}
      - alertname: SetpointMassDrift
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, kind: Pod}
            exp_annotations:
              summary: 30% of Pod objects have fallen behind with no change.
              runbook_url: docs/runbooks.md#setpointmassdrift
