//! The port of the controllers and of the scheduler.

use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{DEPLOYMENTS, PODS, deployment};
use crate::caller::{connect, connect_to_port, spawn_with_port, text, token};
use crate::process::{Home, eventually};
use crate::shipped;

/// The administrator's client certificate, as a kubeconfig's user.
fn admin_certificate(home: &Home) -> Value {
    shipped::yaml(&home.path("data/kubeconfig"))[0]["users"][0]["user"].clone()
}

#[tokio::test]
async fn health_is_open_and_metrics_take_the_right_to_their_path() {
    let home = Home::new();
    let (mut cluster, admin) = home.up("--runtime=none --controllers=*,-deployment").await;
    let line = "controllers --kubeconfig=data/kubeconfig --controllers=deployment";
    let (mut controllers, port) = spawn_with_port(&home, line).await;
    admin.create(DEPLOYMENTS, deployment("web", 1)).await;
    admin.wait_for_items(PODS, 1).await;
    admin.create("/api/v1/namespaces/kube-system/serviceaccounts", json!({"metadata": {"name": "plain"}})).await;

    let monitor = json!({"token": shipped::monitors_token(&admin).await});
    for (user, expected) in [
        (json!({}), 401),
        (json!({"token": "wrong"}), 401),
        // What vouches for the API server need not vouch for users.
        (admin_certificate(&home), 401),
        (json!({"token": token(&admin, "plain").await}), 403),
        (monitor.clone(), 200),
    ] {
        let caller = connect_to_port(port, user).await;
        assert_eq!(caller.status("/metrics").await, Some(expected));
        for path in ["/healthz", "/livez", "/readyz"] {
            assert_eq!(text(&caller, path).await, "ok");
        }
        assert_eq!(caller.status("/metrics/").await, Some(404));
        assert_eq!(caller.send(Method::POST, "/healthz", None).await.unwrap_err().code(), Some(405));
    }
    let monitor = connect_to_port(port, monitor).await;
    assert!(text(&monitor, "/metrics").await.contains(r#"workqueue_adds_total{name="deployment"}"#));
    assert_eq!(controllers.stderr(), "");

    // With nobody to ask, nobody gets in; and that is no reason to restart the role.
    assert!(cluster.stop(Signal::TERM).await.success());
    eventually("a refusal", async || (monitor.status("/metrics").await == Some(503)).then_some(())).await;
    assert_eq!(text(&monitor, "/livez").await, "ok");
    assert!(controllers.stop(Signal::TERM).await.success());
}

#[tokio::test]
async fn a_standby_serves_too_with_the_certificates_that_flags_name() {
    let home = Home::new();
    let (_cluster, _) = home.up("--runtime=none").await;
    let serving = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    home.write("serving.crt", serving.cert.pem());
    home.write("serving.key", serving.signing_key.serialize_pem());
    let line = "scheduler --kubeconfig=data/kubeconfig --leader-elect-lease-duration=1h --client-ca-file=data/ca.crt \
        --tls-cert-file=serving.crt --tls-private-key-file=serving.key";
    let (mut leader, leaders_port) = spawn_with_port(&home, line).await;
    leader.says("scheduler is running").await;
    let (_standby, standbys_port) = spawn_with_port(&home, line).await;

    for (port, status) in [(leaders_port, 1), (standbys_port, 0)] {
        let server = format!("https://127.0.0.1:{port}");
        let cluster = json!({"server": server, "certificate-authority": home.path("serving.crt")});
        let admin = connect(cluster, admin_certificate(&home)).await;
        assert_eq!(text(&admin, "/readyz").await, "ok");
        let wanted = format!("leader_election_master_status{{name=\"kube-scheduler\"}} {status}\n");
        eventually(&wanted, async || text(&admin, "/metrics").await.contains(&wanted).then_some(())).await;
    }
}

#[tokio::test]
async fn a_port_that_cannot_be_opened_stops_the_start_and_none_is_opened_unasked() {
    let home = Home::new();
    let (_cluster, _) = home.up("--runtime=none").await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    home.write("empty", "");
    for (flags, expected) in [
        ("", "(0 for none)"),
        ("--client-ca-file=empty", "--client-ca-file"),
        ("--tls-cert-file=missing --tls-private-key-file=empty", "--tls-cert-file"),
    ] {
        let line = format!("scheduler --kubeconfig=data/kubeconfig --secure-port={port} {flags}");
        let message = home.spawn(&line).refusal().await;
        assert!(message.contains(expected), "{message}");
    }

    let mut scheduler = home.spawn("scheduler --kubeconfig=data/kubeconfig --client-ca-file=missing");
    scheduler.says("scheduler is running").await;
    assert!(!scheduler.stdout().contains("https://") && scheduler.stderr().contains("ignoring --client-ca-file"));
}
