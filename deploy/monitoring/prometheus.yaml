# Scrapes one cluster. The rules and dashboards rely on these jobs' names. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [records.yaml, alerts.yaml]

scrape_configs:
  # `setpoint up` or `setpoint apiserver`. Name each server, and never a balancer in front of several.
  # Under `up` this also has the metrics of the controllers, the scheduler and the node in that process.
  - job_name: setpoint-apiserver
    static_configs:
      - targets: ["127.0.0.1:6443"]
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {ca_file: ca.crt}

  # The other jobs are for roles that run alone. Their certificates are self-signed, so whoever can take a target's
  # place sees the token. Across a network, give each --tls-cert-file, and put ca_file for insecure_skip_verify.
  - job_name: setpoint-controllers
    static_configs:
      - targets: [] # Such as ["127.0.0.1:10257"], for `setpoint controllers --secure-port=10257`
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {insecure_skip_verify: true}

  - job_name: setpoint-scheduler
    static_configs:
      - targets: [] # Such as ["127.0.0.1:10259"], for `setpoint scheduler --secure-port=10259`
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {insecure_skip_verify: true}

  # Not the node of a `setpoint up`, whose process would then be counted twice.
  - job_name: setpoint-node
    static_configs:
      - targets: [] # Such as ["192.0.2.11:10250"], for `setpoint node`
    scheme: https
    authorization: {credentials_file: token}
    tls_config: {insecure_skip_verify: true}
