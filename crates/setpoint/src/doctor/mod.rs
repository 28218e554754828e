//! `setpoint doctor`: what is wrong with a data folder and its cluster, and what to do. It changes nothing.

mod certificates;
mod reach;
mod store;

use std::fmt::Display;
use std::path::PathBuf;

use crate::files::blocking;
use crate::notes::{self, Notes};
use crate::{Error, console, flags, kubeconfig, server};

#[derive(Debug, thiserror::Error)]
pub(crate) enum DoctorError {
    #[error("there is no server or node in {0}\n  Name its data folder with --data-dir, as the user that it runs as.")]
    Empty(PathBuf),
    #[error("found {0}\n  What to do is said above.")]
    Problems(String),
}

/// Prints each finding as it is made.
#[derive(Default)]
struct Report {
    problems: usize,
}

impl Report {
    fn fine(&self, topic: &str, text: impl Display) {
        show("ok", topic, &text);
    }

    /// As in errors, `text` has its advice on further lines.
    fn warning(&self, topic: &str, text: impl Display) {
        show("warning", topic, &text);
    }

    fn problem(&mut self, topic: &str, text: impl Display) {
        self.problems += 1;
        show("PROBLEM", topic, &text);
    }
}

fn show(verdict: &str, topic: &str, text: &dyn Display) {
    let lines = Vec::from_iter(text.to_string().lines().map(|line| console::inert(line.trim())));
    console::say(format_args!("{verdict:<9}{topic:<14}{}", lines.join(&format!("\n{:23}", ""))));
}

pub(crate) async fn run(flags: flags::Doctor) -> Result<(), Error> {
    let folder = server::folder_or_default(flags.data_dir.as_deref())?;
    let is_server =
        [notes::FILE, "ca.key", setpoint_store::FolderRecords::FILES[0]].iter().any(|it| folder.join(it).exists());
    let kubeconfigs = [folder.join(kubeconfig::FILE), folder.join("node").join(kubeconfig::FILE)];
    let kubeconfigs = Vec::from_iter(kubeconfigs.into_iter().filter(|path| path.exists()));
    if !is_server && kubeconfigs.is_empty() {
        return Err(DoctorError::Empty(folder).into());
    }
    let paths = kubeconfigs.clone();
    let (mut report, notes) = blocking(move || {
        let mut report = Report::default();
        let notes = Notes::read(&folder).inspect_err(|error| report.problem("store", error)).unwrap_or_default();
        if is_server {
            store::check(&folder, &notes, &mut report);
            certificates::check_server(&folder, &notes, &mut report);
        }
        paths.iter().for_each(|path| certificates::check_kubeconfig(path, &mut report));
        (report, notes)
    })
    .await;
    reach::check_own_address(&notes, &report);
    for path in &kubeconfigs {
        reach::check(path, &mut report).await;
    }
    if kubeconfigs.is_empty() {
        report.warning(
            "reach",
            "the folder has no kubeconfig, so no server was called\nAsk with `kubectl get --raw=/readyz`.",
        );
    }
    match report.problems {
        0 => Ok(()),
        problems => Err(DoctorError::Problems(console::count(problems, "problem")).into()),
    }
}
