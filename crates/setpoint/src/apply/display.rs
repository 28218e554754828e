//! Shows what is still awaited: in place on a terminal, and elsewhere as a line for each change.

use std::collections::HashSet;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::console;

/// With their reasons wrapped, these still fit a small terminal.
const MAX_LIVE_OBJECTS: usize = 8;

pub(super) enum Display {
    /// Drawn only when something changes, so a cluster that waits is idle.
    Live(ProgressBar),
    /// Holds the lines that are still true.
    Plain(HashSet<String>),
}

impl Display {
    pub(super) fn for_stdout() -> Self {
        let target = ProgressDrawTarget::stdout();
        match ProgressStyle::with_template("{msg}") {
            Ok(style) if !target.is_hidden() => {
                Self::Live(ProgressBar::with_draw_target(None, target).with_style(style))
            }
            _ => Self::Plain(HashSet::new()),
        }
    }

    /// The longest that it should lag behind the cluster.
    pub(super) fn longest_pause(&self) -> Duration {
        match self {
            Self::Live(_) => Duration::from_millis(100),
            Self::Plain(_) => Duration::from_secs(2),
        }
    }

    pub(super) fn settled(&self, label: &str, state: &str) {
        let say = || console::say(format_args!("{label}: {state}"));
        match self {
            Self::Live(area) => area.suspend(say),
            Self::Plain(_) => say(),
        }
    }

    /// Takes each awaited object's label and reason.
    pub(super) fn waiting(&mut self, objects: Vec<(String, String)>) {
        let lines: Vec<_> = objects.iter().map(|(label, why)| console::inert(&format!("{label}: {why}"))).collect();
        match self {
            Self::Live(area) if lines.is_empty() => area.finish_and_clear(),
            Self::Live(area) => {
                let mut text = format!("Waiting for {}", console::count(lines.len(), "object"));
                text.extend(lines.iter().take(MAX_LIVE_OBJECTS).map(|line| format!("\n  {line}")));
                if lines.len() > MAX_LIVE_OBJECTS {
                    text += &format!("\n  and {} more", lines.len() - MAX_LIVE_OBJECTS);
                }
                area.set_message(text);
                area.force_draw();
            }
            Self::Plain(said) => {
                lines
                    .iter()
                    .filter(|line| !said.contains(*line))
                    .for_each(|line| console::say(format_args!("waiting for {line}")));
                *said = lines.into_iter().collect();
            }
        }
    }
}

impl Drop for Display {
    /// After Ctrl-C, whose echo moves the cursor, what was awaited stays on the screen as it is.
    fn drop(&mut self) {
        if let Self::Live(area) = self {
            area.set_draw_target(ProgressDrawTarget::hidden());
        }
    }
}
