//! Who is let in, and to what.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::process::{Process, eventually};
use crate::stage::{Console, Stage, bearer};

const VIEWS: [&str; 5] = ["overview", "workloads", "object", "history", "charts"];

#[tokio::test]
async fn only_a_session_reads_and_only_the_latest_token_begins_one() {
    let stage = Stage::new("").await;
    let mut console = stage.console("").await;
    assert!(console.address.starts_with("127.0.0.1:"));
    let token = console.token(0).await;
    for view in VIEWS {
        for header in ["Accept: */*", &bearer(""), &bearer(&token), &format!("Cookie: session={token}")] {
            assert_eq!(console.send(&format!("GET /api/{view}"), &[header]).await.code, 401, "{view} {header}");
        }
    }
    // None of these uses the token up.
    let own_port = console.address.replace("127.0.0.1", "Host: example.com");
    for header in [&own_port, "Origin: http://example.com", "Origin: http://127.0.0.1:1", "Origin: null"] {
        assert_eq!(console.send("POST /api/session", &[&bearer(&token), header]).await.code, 403, "{header}");
    }
    assert_eq!(console.send("POST /api/session", &[&bearer(&token[1..])]).await.code, 401);

    let session = console.authorization().await;
    assert_eq!(console.send("POST /api/session", &[&bearer(&token)]).await.code, 401);
    assert_eq!(console.send("POST /api/session", &[&session]).await.code, 401);
    assert_eq!(console.send("POST /api/session", &[&bearer(&console.token(1).await)]).await.code, 200);
    for path in VIEWS.map(|view| format!("/api/{view}")).into_iter().chain(["/".into(), "/main.js".into()]) {
        let reply = console.send(&format!("GET {path}"), &[&session]).await;
        assert!(reply.code == 200 && reply.head.contains("content-security-policy: default-src 'none'"), "{path}");
        assert!(!["unsafe-", "set-cookie", "access-control"].iter().any(|word| reply.head.contains(word)));
        assert_eq!(console.send(&format!("GET {path}"), &[&session, &own_port]).await.code, 403);
        for method in ["POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
            assert_eq!(console.send(&format!("{method} {path}"), &[&session]).await.code, 405);
        }
    }
    for path in ["/api/v1/pods", "/../Cargo.toml", "/types.d.ts"] {
        assert_eq!(console.send(&format!("GET {path}"), &[&session]).await.code, 404, "{path}");
    }
    assert_eq!(console.send("GET /", &[&format!("Cookie: {}", "a".repeat(40_000))]).await.code, 431);
    assert!(console.process.stop(Signal::INT).await.success());
}

#[tokio::test]
async fn flags_that_cannot_be_honoured_are_refused() {
    let stage = Stage::new("").await;
    let console = stage.console("").await;
    let port = console.address.replace("127.0.0.1:", "--port=");
    for (flag, words) in [(&*port, "Give another --port"), ("-o json", "-o"), ("--context=other", "no context")] {
        let mut process = stage.home.spawn(&format!("console --kubeconfig=data/kubeconfig {flag}"));
        assert!(!process.exit().await.success() && process.stderr().contains(words), "{flag}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_browser_is_given_a_private_file_and_not_the_token() {
    let stage = Stage::new("").await;
    let (home, arguments) = (&stage.home, stage.home.path("arguments"));
    home.write("bin/xdg-open", "#!/bin/sh\necho \"$@\" >>arguments\n");
    fs::set_permissions(home.path("bin/xdg-open"), fs::Permissions::from_mode(0o700)).unwrap();
    let on_desktop = async |flags: &[&str]| {
        let mut command = home.command(env!("CARGO_BIN_EXE_setpoint"));
        command.args(["console", "--kubeconfig=data/kubeconfig"]).args(flags);
        Console::of(Process::spawn(command.env("DISPLAY", ":none").env("PATH", home.path("bin")))).await
    };
    let mut unopened = on_desktop(&["--no-browser"]).await;
    unopened.authorization().await;
    unopened.link(1).await;
    assert!(!arguments.exists());

    let mut console = on_desktop(&[]).await;
    let given =
        eventually("the opener", async || fs::read_to_string(&arguments).ok().filter(|it| it.ends_with('\n'))).await;
    let file = given.trim_end();
    assert!(!file.contains(&console.token(0).await));
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o077, 0);
    assert!(fs::read_to_string(file).unwrap().contains(&console.link(0).await));
    console.authorization().await;
    console.link(1).await;
    assert!(fs::metadata(file).is_err());
}

#[tokio::test]
async fn a_name_that_no_namespace_can_have_is_refused() {
    let stage = Stage::new("").await;
    let refusal = stage.home.spawn("console --kubeconfig=data/kubeconfig --no-browser -n a/b").refusal().await;
    assert!(refusal.contains("the namespace \"a/b\""), "{refusal}");
}
