//! Whether the node can start pods.

use std::sync::Arc;
use std::time::Duration;

use setpoint_runtime::{Description, Error};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Machine;

/// The time between looks at a node that is ready.
const PERIOD: Duration = Duration::from_secs(5);
/// While it is not ready, it is looked at after a tenth of the time that it has waited, within these bounds.
const EAGER: (Duration, Duration) = (Duration::from_millis(2), Duration::from_secs(1));
/// A runtime that takes longer to describe itself is in trouble.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a runtime's last answer stands. Its containers run on while it restarts, and an unready node would take
/// them out of their Services.
const STANDING: Duration = Duration::from_secs(20);

/// When the runtime last answered.
#[derive(Default)]
pub(super) struct Contact(Option<Instant>);

impl Contact {
    /// Takes in an attempt, and says whether the Node is to show its outcome.
    fn is_news(&mut self, has_answered: bool, now: Instant) -> bool {
        if has_answered {
            self.0 = Some(now);
        }
        has_answered || self.0.is_none_or(|last| now.duration_since(last) >= STANDING)
    }
}

impl Machine {
    /// Asks the runtime and the network, notes their answer, and says whether the node is ready.
    pub(super) async fn check_health(&self, contact: &mut Contact) -> bool {
        let context = &self.0.context;
        let silent = || Err(Error::Unavailable(format!("no answer in {} s", PATIENCE.as_secs())));
        let answer = timeout(PATIENCE, context.runtime.describe()).await.unwrap_or_else(|_| silent());
        if !contact.is_news(answer.is_ok(), Instant::now()) {
            return false;
        }
        let trouble = trouble(&answer, context.rules.trouble());
        let is_ready = trouble.is_none();
        self.learn(|facts| {
            facts.trouble = trouble;
            if let Ok(description) = &answer {
                facts.runtime = format!("{}://{}", description.name, description.version);
            }
        });
        if let Ok(description) = answer {
            *self.0.storage.lock() = description.storage;
        }
        is_ready
    }

    pub(super) async fn watch_health(&self, mut contact: Contact) {
        // The network mostly waits for the Node's address range.
        let ranges_changed = Arc::new(Notify::new());
        let notify = Arc::clone(&ranges_changed);
        self.0.context.nodes.on_change(move |before, after| {
            if before.map(|node| &node.spec.pod_cidrs) != after.map(|node| &node.spec.pod_cidrs) {
                notify.notify_one();
            }
        });
        let mut waiting_since = None;
        loop {
            let is_ready = self.check_health(&mut contact).await;
            waiting_since = if is_ready { None } else { waiting_since.or(Some(Instant::now())) };
            let pause = waiting_since.map_or(PERIOD, |since| (since.elapsed() / 10).clamp(EAGER.0, EAGER.1));
            tokio::select! {
                () = sleep(pause) => {}
                () = ranges_changed.notified() => waiting_since = None,
            }
        }
    }
}

fn trouble(runtime: &Result<Description, Error>, rules: Option<String>) -> Option<String> {
    let (of_runtime, of_network) = match runtime {
        Ok(description) => (description.trouble.clone(), description.network_trouble.clone()),
        Err(error) => (Some(error.to_string()), None),
    };
    let mut all: Vec<_> = [of_runtime, of_network, rules].into_iter().flatten().collect();
    all.dedup();
    (!all.is_empty()).then(|| all.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtime_that_has_answered_may_be_away_for_a_while() {
        let (mut contact, began) = (Contact::default(), Instant::now());
        for (second, has_answered, is_news) in
            [(0, false, true), (1, true, true), (6, false, false), (20, false, false), (21, false, true)]
        {
            assert_eq!(contact.is_news(has_answered, began + Duration::from_secs(second)), is_news, "at {second} s");
        }
    }

    #[test]
    fn every_trouble_is_named_once() {
        assert_eq!(trouble(&Ok(Description::default()), None), None);
        let no_range = Description { network_trouble: Some("no range".into()), ..Description::default() };
        assert_eq!(trouble(&Ok(no_range), Some("no range".into())).unwrap(), "no range");
        assert_eq!(trouble(&Err(Error::Failed("down".into())), Some("no nft".into())).unwrap(), "down; no nft");
    }
}
