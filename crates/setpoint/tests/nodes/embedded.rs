//! What the embedded runtime does by itself, where another runtime would be trusted to.

use serde_json::{Value, json};
use testbed::{Cluster, Host, IMAGE, Lab, eventually, pod};

use crate::{IDLE, SETPOINT, up};

/// Opens a device that no driver has, and prints why that failed.
const OPEN_A_DEVICE: &str = "mknod /dev/unused c 60 0; cat /dev/unused 2>&1 | sed 's/.*: //'";

/// An idle pod with more fields in its spec and in its container.
fn with(name: &str, spec: &Value, container: &Value) -> Value {
    let mut pod = pod(name, "only", IDLE);
    for (path, fields) in [("/spec/containers/0", container), ("/spec", spec)] {
        let object = pod.pointer_mut(path).and_then(Value::as_object_mut).unwrap();
        object.extend(fields.as_object().unwrap().clone());
    }
    pod
}

fn start(cluster: &Cluster, name: &str, spec: &Value, container: &Value) {
    cluster.apply(&with(name, spec, container)).unwrap();
    cluster.ready(name).unwrap();
}

fn ended(cluster: &Cluster, name: &str, state: &str) -> Value {
    let end = |pod: &Value| pod["status"]["containerStatuses"][0][state]["terminated"].clone();
    end(&cluster.until(&format!("pod/{name}"), |pod| end(pod).is_object()).unwrap())
}

fn count(host: &Host, program: &str) -> usize {
    host.sh("busybox ps -o stat,comm")
        .unwrap()
        .lines()
        .filter(|it| it.ends_with(program) && !it.starts_with('Z'))
        .count()
}

#[test]
#[ignore = "needs root"]
fn a_container_and_its_execs_are_confined_unless_privileged() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    // The host's root is read-only, so only a copy shows that the runtime shields its program.
    let copy = host.folder.join("setpoint");
    host.sh(&format!("cp {SETPOINT} {}", copy.display())).unwrap();
    let cluster = Cluster::start(&copy, &host, &[]).unwrap();
    start(&cluster, "plain", &json!({}), &json!({"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}));
    for (script, expected) in [
        (OPEN_A_DEVICE, "Operation not permitted"),
        ("echo $(ls /proc/1/fd) $(ls /proc/self/fd)", "0 1 2 0 1 2 3"),
        ("echo $(grep -E '^(SigBlk|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2)", "0000000000000000 0 2"),
        ("echo $(grep -E '^(THP_enabled|SigIgn):' /proc/self/status | cut -f2)", "1 0000000000000000"),
        ("unshare -U true 2>&1 | sed 's/.*: //'", "Operation not permitted"),
        ("touch /sys/fs/cgroup/new 2>&1 | sed 's/.*: //'", "Read-only file system"),
        ("stat -c %t:%T /proc/timer_list", "1:3"),
    ] {
        assert_eq!(cluster.sh("plain", script).unwrap(), expected, "{script}");
    }
    let program = "/proc/$(busybox ps -o pid,comm | awk '/setpoint-pod/ {print $1}')/exe";
    host.sh(&format!("test -w {} -a -x {program} -a ! -w {program}", copy.display())).unwrap();
    host.sh(&format!("grep 'THP_enabled:.0' $(dirname {program})/status")).unwrap();

    let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28});
    let profile = host.write("own.json", json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}).to_string());
    host.sh(&format!("install -D {} /var/lib/setpoint/node/seccomp/own.json", profile.unwrap())).unwrap();
    let own = json!({"runAsUser": 7, "seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"}});
    start(&cluster, "own", &json!({}), &json!({"securityContext": own}));
    assert_eq!(
        cluster.sh("own", "mkdir /tmp/a 2>&1 | sed 's/.*: //' >/dev/stdout").unwrap(),
        "No space left on device"
    );

    let volumes =
        json!({"volumes": [{"name": "host", "hostPath": {"path": "/var/lib/both", "type": "DirectoryOrCreate"}}]});
    let mounts = json!([{"name": "host", "mountPath": "/host", "mountPropagation": "Bidirectional"}]);
    start(&cluster, "mighty", &volumes, &json!({"securityContext": {"privileged": true}, "volumeMounts": mounts}));
    assert_eq!(cluster.sh("mighty", OPEN_A_DEVICE).unwrap(), "No such device or address");
    cluster.sh("mighty", "mkdir /host/a; mount -t tmpfs made /host/a; echo seen >/host/a/note").unwrap();
    assert_eq!(host.sh("cat /var/lib/both/a/note; grep private/root /proc/mounts || true").unwrap(), "seen");
}

#[test]
#[ignore = "needs root"]
fn a_pods_containers_share_what_it_asks_for() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    let brief =
        json!({"name": "brief", "image": IMAGE, "command": ["sh", "-c", "echo note >/dev/shm/a; yes >/dev/null &"]});
    let sysctls = json!({"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "2000 3000"}]});
    let spec = json!({"shareProcessNamespace": true, "initContainers": [brief], "securityContext": sysctls});
    start(&cluster, "shared", &spec, &json!({"workingDir": "/made/here"}));
    let facts = "echo $(pwd; cat /dev/shm/a /proc/sys/net/ipv4/ip_local_port_range /proc/1/comm)";
    assert_eq!(cluster.sh("shared", facts).unwrap(), "/made/here note 2000 3000 pause");
    assert_eq!(cluster.sh("shared", "grep CapPrm /proc/1/status | cut -f2").unwrap(), "0".repeat(16));
    assert_eq!(count(&host, "yes"), 0);

    start(&cluster, "apart", &json!({}), &json!({}));
    let image = format!("--image={IMAGE}");
    cluster.kubectl(&format!("debug apart {image} --target=main --container=guest -- cat /proc/1/comm")).unwrap();
    cluster
        .until("pod/apart", |pod| pod["status"]["ephemeralContainerStatuses"][0]["state"]["terminated"].is_object())
        .unwrap();
    assert_eq!(cluster.kubectl("logs apart --container=guest").unwrap(), "sh");

    let never = json!({"restartPolicy": "Never"});
    let command = ["sh", "-c", "tty >/dev/console </dev/stdin; : >/dev/tty"];
    cluster.apply(&with("terminal", &never, &json!({"tty": true, "stdin": true, "command": command}))).unwrap();
    assert_eq!(ended(&cluster, "terminal", "state")["reason"], "Completed");
    assert_eq!(cluster.kubectl("logs terminal").unwrap(), "/dev/pts/0");
    cluster.apply(&with("wrong", &never, &json!({"command": ["nothing"]}))).unwrap();
    let end = ended(&cluster, "wrong", "state");
    assert_eq!((&end["reason"], &end["exitCode"]), (&json!("StartError"), &json!(128)));
    assert_eq!(end["message"], "cannot run \"nothing\": executable file not found in $PATH");
    let over_a_file = json!({"volumeMounts": [{"name": "folder", "mountPath": "/bin/busybox"}]});
    let spec = json!({"restartPolicy": "Never", "volumes": [{"name": "folder", "emptyDir": {}}]});
    cluster.apply(&with("misfit", &spec, &over_a_file)).unwrap();
    let message = ended(&cluster, "misfit", "state")["message"].to_string();
    assert!(message.contains("at /bin/busybox: a folder cannot cover a file"), "{message}");
}

#[test]
#[ignore = "needs root"]
fn volumes_cover_devices_and_loose_links_but_never_the_root() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    host.sh("mkdir /var/lib/links; cd /var/lib/links; ln -s /zones/UTC time; ln -s .. top; echo noon >note").unwrap();
    let from = |name: &str, path: &str| json!({"name": name, "hostPath": {"path": path}});
    let volumes = [from("links", "/var/lib/links"), from("note", "/var/lib/links/note"), from("zero", "/dev/zero")];
    let spec = json!({"restartPolicy": "Never", "volumes": volumes});
    let at = |name: &str, path: &str| json!({"name": name, "mountPath": path});
    let mounts = [at("note", "/links/time"), at("links", "/links"), at("zero", "/dev/full")];
    start(&cluster, "loose", &spec, &json!({"volumeMounts": mounts, "securityContext": {"privileged": true}}));
    assert_eq!(cluster.sh("loose", "cat /links/time; stat -c %t:%T /dev/full").unwrap(), "noon\n1:5");

    // As on a host, this /dev has a ptmx that is no link.
    host.sh("mkdir -p /var/lib/dev/pts; cd /var/lib/dev; mknod null c 1 3; mknod ptmx c 5 2; mount -t devpts pts pts")
        .unwrap();
    let devices = json!({"restartPolicy": "Never", "volumes": [from("dev", "/var/lib/dev")]});
    let container = json!({"volumeMounts": [at("dev", "/dev")], "tty": true, "command": ["tty"]});
    cluster.apply(&with("devices", &devices, &container)).unwrap();
    assert_eq!(ended(&cluster, "devices", "state")["reason"], "Completed");

    let mounts = [at("links", "/links"), at("links", "/links/top")];
    cluster.apply(&with("over", &spec, &json!({"volumeMounts": mounts}))).unwrap();
    let message = ended(&cluster, "over", "state")["message"].to_string();
    assert!(message.contains("at /links/top: a volume cannot cover the container's root"), "{message}");
}

#[test]
#[ignore = "needs root"]
fn no_container_outlives_its_supervisor_or_a_reset_without_the_data_folder() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let mut cluster = up(&host, &[]);
    start(&cluster, "box", &json!({}), &json!({}));
    host.sh("kill -KILL $(busybox ps -o pid,comm | awk '/setpoint-(pod|zygote)/ {print $1}')").unwrap();
    assert_eq!(ended(&cluster, "box", "lastState")["reason"], "Unknown");
    eventually("the new container", || cluster.sh("box", "pidof sleep")).unwrap();
    assert_eq!([count(&host, "sleep"), count(&host, "setpoint-pod")], [1, 1]);

    cluster.up.stop("KILL").unwrap();
    host.sh("rm -r /var/lib/setpoint/node/containers").unwrap();
    host.run([SETPOINT, "reset", Cluster::DATA_DIR]).unwrap();
    assert_eq!([count(&host, "sleep"), count(&host, "setpoint-pod")], [0, 0]);
    assert_eq!(host.sh("find /sys/fs/cgroup -name kubepods; grep sandboxes /proc/mounts || true").unwrap(), "");
}

/// On a host whose controllers are bound to version 1, this has the tree and the device filter, but no limits.
#[test]
#[ignore = "needs root"]
fn containers_run_in_version_2_cgroups() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    host.sh("umount --lazy /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup").unwrap();
    let cluster = up(&host, &[]);
    start(&cluster, "box", &json!({"shareProcessNamespace": true}), &json!({}));
    assert_eq!(cluster.sh("box", OPEN_A_DEVICE).unwrap(), "Operation not permitted");
    assert_eq!(cluster.sh("box", "head -c 3 /dev/zero | wc -c; grep ^0: /proc/self/cgroup").unwrap(), "3\n0::/");
    assert_eq!(host.sh("cat /sys/fs/cgroup/setpoint-supervisors/cgroup.procs | wc -l").unwrap(), "2");
    start(&cluster, "mighty", &json!({}), &json!({"securityContext": {"privileged": true}}));
    assert_eq!(
        cluster.sh("mighty", &format!("test -d /sys/fs/cgroup/kubepods; {OPEN_A_DEVICE}")).unwrap(),
        "No such device or address"
    );
    cluster.kubectl("delete pod box mighty").unwrap();
    eventually("the pod's cgroup to go", || host.sh("! ls -d /sys/fs/cgroup/kubepods/*/pod*")).unwrap();
}
