//! `/metrics/resource`, which metrics-server reads.

use super::{PodReading, Reading};

/// Names, being DNS names, need no escaping in a label.
pub(super) fn of(reading: &Reading) -> String {
    let millis = reading.at.unix_micros() / 1000;
    let timed = |labels: &str, value: String| format!("{labels} {value} {millis}");
    let cpu =
        |labels: &str, nanos: u64| timed(labels, format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000));
    let memory = |labels: &str, bytes: u64| timed(labels, bytes.to_string());

    let [mut container_cpu, mut container_memory, mut starts, mut pod_cpu, mut pod_memory] = [const { Vec::new() }; 5];
    for own @ PodReading { pod, containers } in &reading.pods {
        let of_pod = format!("namespace=\"{}\",pod=\"{}\"", pod.metadata.namespace, pod.metadata.name);
        for container in containers {
            let labels = format!("{{container=\"{}\",{of_pod}}}", container.name);
            container_cpu.push(cpu(&labels, container.cpu_nanos));
            container_memory.push(memory(&labels, container.working_set_bytes));
            if let Some(started) = own.started(container) {
                starts.push(format!("{labels} {}", started.unix()));
            }
        }
        let labels = format!("{{{of_pod}}}");
        pod_cpu.push(cpu(&labels, own.sum(|container| container.cpu_nanos)));
        pod_memory.push(memory(&labels, own.sum(|container| container.working_set_bytes)));
    }
    let node_cpu = Vec::from_iter(reading.cpu_nanos.map(|nanos| cpu("", nanos)));
    let node_memory = vec![memory("", reading.memory.working_set)];

    let families = [
        ("container_cpu_usage_seconds_total", "counter", "Processor time that a container has used", container_cpu),
        ("container_memory_working_set_bytes", "gauge", "A container's working set", container_memory),
        ("container_start_time_seconds", "gauge", "When a container started, since 1970", starts),
        ("node_cpu_usage_seconds_total", "counter", "Processor time that the node has used", node_cpu),
        ("node_memory_working_set_bytes", "gauge", "The node's working set", node_memory),
        ("pod_cpu_usage_seconds_total", "counter", "Processor time that a pod's running containers have used", pod_cpu),
        ("pod_memory_working_set_bytes", "gauge", "A pod's working set", pod_memory),
        ("resource_scrape_error", "gauge", "Whether measuring failed", vec![" 0".into()]),
    ];
    let mut text = String::new();
    for (name, type_, help, series) in families.into_iter().filter(|(.., series)| !series.is_empty()) {
        text += &format!("# HELP {name} {help}\n# TYPE {name} {type_}\n");
        text.extend(series.iter().map(|line| format!("{name}{line}\n")));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_series_has_the_labels_and_time_that_metrics_server_reads() {
        let text = super::of(&super::super::example());
        for line in [
            "# TYPE container_cpu_usage_seconds_total counter",
            r#"container_cpu_usage_seconds_total{container="main",namespace="shop",pod="web"} 1.500000000 9000"#,
            r#"container_memory_working_set_bytes{container="side",namespace="shop",pod="web"} 100 9000"#,
            r#"container_start_time_seconds{container="main",namespace="shop",pod="web"} 5"#,
            r#"pod_memory_working_set_bytes{namespace="shop",pod="web"} 200 9000"#,
            "node_cpu_usage_seconds_total 4.000000001 9000",
            "node_memory_working_set_bytes 700 9000",
        ] {
            assert!(text.lines().any(|found| found == line), "{line} in\n{text}");
        }
    }
}
