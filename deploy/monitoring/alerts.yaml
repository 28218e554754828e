# Each runbook_url is a path in Setpoint's source. Put the address of your copy in front of it.
groups:
  - name: setpoint-scrapes
    rules:
      - alert: SetpointApiDown
        expr: absent(up{job="setpoint-apiserver"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No API server can be scraped, so the other alerts are blind.
          runbook_url: docs/runbooks.md#setpointapidown

      # Other roles ask an API server about each scrape, so they all fail with the last one.
      - alert: SetpointTargetDown
        expr: up{job=~"setpoint-.+"} == 0 and on () up{job="setpoint-apiserver"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} cannot be scraped."
          runbook_url: docs/runbooks.md#setpointtargetdown

  # The long window shows that it matters, and the short one that it is still going on.
  - name: setpoint-budgets
    rules:
      # On a quiet cluster a single error is over the budget, so it takes ten.
      - alert: SetpointApiBudgetBurn
        expr: |
          setpoint:api_budget:burn_rate{window="1h"} > 4
            and on () setpoint:api_budget:burn_rate{window="5m"} > 4
            and setpoint:api_errors:increase >= 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: API requests fail at over 4 times the rate that the objective allows.
          runbook_url: docs/runbooks.md#setpointapibudgetburn

      - alert: SetpointApiBudgetBurn
        expr: |
          setpoint:api_budget:burn_rate{window="6h"} > 2
            and on () setpoint:api_budget:burn_rate{window="30m"} > 2
            and setpoint:api_errors:increase >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: API requests fail at over twice the rate that the objective allows.
          runbook_url: docs/runbooks.md#setpointapibudgetburn

      - alert: SetpointConvergenceBudgetBurn
        expr: |
          setpoint:convergence_budget:burn_rate{window="1h"} > 4
            and on () setpoint:convergence_budget:burn_rate{window="5m"} > 4
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Workloads are late at over 4 times the rate that the objective allows.
          runbook_url: docs/runbooks.md#setpointconvergencebudgetburn

      - alert: SetpointConvergenceBudgetBurn
        expr: |
          setpoint:convergence_budget:burn_rate{window="6h"} > 2
            and on () setpoint:convergence_budget:burn_rate{window="30m"} > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Workloads are late at over twice the rate that the objective allows.
          runbook_url: docs/runbooks.md#setpointconvergencebudgetburn

  - name: setpoint-controllers
    rules:
      # Twice the default lease, so a standby has had its turn. `min`, since one server's view or clock may be off.
      - alert: SetpointControllerStopped
        expr: min by (lease) (setpoint_leader_silence_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nobody renews the Lease {{ $labels.lease }}."
          runbook_url: docs/runbooks.md#setpointcontrollerstopped

      # Needs no Lease, so it also finds an operator that has stopped, and a leader that renews and does no work.
      - alert: SetpointChangesUnanswered
        expr: max by (group, kind) (setpoint_unseen_longest_seconds) > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "No controller has answered a change to a {{ $labels.kind }}."
          runbook_url: docs/runbooks.md#setpointchangesunanswered

      # One burst, as from an upgrade, has left the window before `for` is over. The same goes for the next two.
      - alert: SetpointControllerRestarting
        expr: sum by (group, kind) (increase(setpoint_controller_restarts_total[15m])) >= 2
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The controller of {{ $labels.kind }} keeps starting again."
          runbook_url: docs/runbooks.md#setpointcontrollerrestarting

      # The window is longer than the longest back-off, so a single object that is retried keeps it up.
      - alert: SetpointRequestsForbidden
        expr: sum by (group, kind) (increase(setpoint_forbidden_requests_total[20m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.kind }} keep getting 403."
          runbook_url: docs/runbooks.md#setpointrequestsforbidden

      - alert: SetpointRequestsThrottled
        expr: sum by (group, kind) (increase(setpoint_throttled_requests_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.kind }} keep getting 429."
          runbook_url: docs/runbooks.md#setpointrequeststhrottled

  - name: setpoint-drift
    rules:
      # A pod that has failed stays so until it is deleted, long after the trouble is over. And one node that is down
      # makes every DaemonSet drift.
      - alert: SetpointMassDrift
        expr: |
          (sum by (group, kind) (
            kind:setpoint_unconverged_objects:max{cause="drift", state!="failed", kind!="DaemonSet"}) >= 5)
            / kind:setpoint_objects:max > 0.2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.kind }} objects have fallen behind with no change."
          runbook_url: docs/runbooks.md#setpointmassdrift
