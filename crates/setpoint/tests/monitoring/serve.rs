//! Starts the real Prometheus.

use std::path::Path;
use std::process::Command;

use crate::process::{Process, eventually};

/// On the `prometheus.yaml` in `folder`. Gives its URL once it is ready.
pub(crate) async fn prometheus(folder: &Path) -> (Process, String) {
    let mut command = Command::new("prometheus");
    command.current_dir(folder);
    command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=db", "--web.listen-address=127.0.0.1:0"]);
    let mut process = Process::spawn(&mut command);
    let port = eventually("Prometheus", async || {
        assert!(!process.has_exited());
        let log = Some(process.stderr()).filter(|log| log.contains("Server is ready"))?;
        let (_, line) = log.split_once(r#""Listening on""#)?;
        line.split_once("127.0.0.1:")?.1.split_whitespace().next().map(String::from)
    })
    .await;
    (process, format!("http://127.0.0.1:{port}"))
}
