//! Kubernetes' node: containerd, the kubelet, kube-proxy and CoreDNS, which together do what Setpoint's does.

use std::path::Path;

use serde_json::json;
use testbed::{Cluster, Daemon, Host, PAUSE_IMAGE, eventually};

use crate::Result;

pub(super) const POD_RANGE: &str = "10.244.0.0/16";
const SOCKET: &str = "/run/containerd/containerd.sock";

/// Fails before anything is built or started, if a program is missing.
pub(super) fn check(cni_bin_dir: &Path) -> Result {
    for name in ["kubelet", "kube-proxy", "coredns", "containerd", "containerd-shim-runc-v2", "runc"] {
        testbed::program(name)?;
    }
    match ["ptp", "host-local", "loopback"].into_iter().find(|plugin| !cni_bin_dir.join(plugin).is_file()) {
        Some(plugin) => Err(format!("--cni-bin-dir={} has no plugin {plugin}", cni_bin_dir.display()).into()),
        None => Ok(()),
    }
}

/// Returns once the node is ready.
pub(super) fn start<'a>(cluster: &Cluster<'_>, host: &'a Host, cni_bin_dir: &Path) -> Result<Vec<Daemon<'a>>> {
    let admin = cluster.host.run(["cat", Cluster::KUBECONFIG])?.replace("127.0.0.1", &cluster.host.address);
    let kubeconfig = host.write("kubeconfig", admin)?;
    let networks = host.folder.join("networks");
    std::fs::create_dir(&networks)?;
    let containerd =
        host.write("containerd.toml", containerd_settings(&networks, &std::path::absolute(cni_bin_dir)?))?;
    let mut programs = vec![host.spawn("containerd", ["containerd", "--config", &containerd])?];
    eventually("containerd", || host.run(["test", "-S", SOCKET]))?;

    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
        "clusterDomain": "cluster.local",
        "clusterDNS": [host.address],
        "failSwapOn": false,
        "volumePluginDir": "/var/lib/volume-plugins",
    });
    let kubelet = host.write("kubelet.json", kubelet.to_string())?;
    programs.push(host.spawn("kubelet", ["kubelet", "--config", &kubelet, "--kubeconfig", &kubeconfig])?);
    // The size of the connection table is the real machine's to set.
    let flags = ["--proxy-mode=nftables", "--conntrack-max-per-core=0", "--cluster-cidr", POD_RANGE];
    programs.push(host.spawn("kube-proxy", ["kube-proxy", "--kubeconfig", &kubeconfig].iter().chain(&flags))?);
    let zones =
        host.write("Corefile", format!(". {{\n kubernetes cluster.local {{\n  kubeconfig {kubeconfig}\n }}\n}}\n"))?;
    programs.push(host.spawn("coredns", ["coredns", "-conf", &zones])?);

    let logs = |error| format!("{error}\n{}", String::from_iter(programs.iter().map(Daemon::log)));
    let node =
        cluster.until(&format!("node/{}", host.name), |node| node["spec"]["podCIDR"].is_string()).map_err(logs)?;
    let addresses = json!({"type": "host-local", "subnet": node["spec"]["podCIDR"], "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]});
    std::fs::write(networks.join("pods.conflist"), network.to_string())?;
    cluster.node_is_ready(&host.name).map_err(logs)?;
    Ok(programs)
}

fn containerd_settings(networks: &Path, cni_bin_dir: &Path) -> String {
    let [plugins, networks] = [cni_bin_dir, networks].map(|path| json!(path));
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
# For a root that is itself confined.
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {plugins}
conf_dir = {networks}
"#
    )
}
