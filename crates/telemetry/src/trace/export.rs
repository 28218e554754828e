//! Sends finished spans in batches. A collector that is slow or away costs spans, and never holds work up.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Collector;
use super::otlp::Span;
use crate::metrics::{self, Counter};

const MOST_WAITING: usize = 8192;
const BATCH: usize = 512;
/// How long a span waits for others to go with.
const GATHERING: Duration = Duration::from_millis(200);
/// Before each further attempt.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];
const FAREWELL: Duration = Duration::from_secs(2);

pub(super) struct Outbox {
    spans: mpsc::Sender<Box<Span>>,
    dropped: Counter,
}

impl Outbox {
    pub(super) fn put(&self, span: Box<Span>) {
        if self.spans.try_send(span).is_err() {
            self.dropped.inc();
        }
    }
}

/// The task that sends spans.
pub struct Exporter {
    task: JoinHandle<()>,
    stop: oneshot::Sender<()>,
}

impl Exporter {
    /// Sends the spans that still wait. It gives up after two seconds.
    pub async fn finish(self) {
        let _ = self.stop.send(());
        let _ = timeout(FAREWELL, self.task).await;
    }
}

pub(super) fn start(collector: Collector) -> (Outbox, Exporter) {
    let help = "Sampled spans, by whether the collector took them";
    let outcomes = metrics::of_process().counters("setpoint_spans_total", help, ["outcome"]);
    let [exported, dropped] = ["exported", "dropped"].map(|outcome| outcomes.get([outcome]));
    let ((spans, waiting), (stop, stopped)) = (mpsc::channel(MOST_WAITING), oneshot::channel());
    let sender = Sender { collector, exported, dropped: dropped.clone(), told: String::new() };
    (Outbox { spans, dropped }, Exporter { task: tokio::spawn(sender.run(waiting, stopped)), stop })
}

struct Sender {
    collector: Collector,
    exported: Counter,
    dropped: Counter,
    /// The last complaint, so that an outage is told once.
    told: String,
}

impl Sender {
    async fn run(mut self, mut waiting: mpsc::Receiver<Box<Span>>, mut stopped: oneshot::Receiver<()>) {
        loop {
            let first = tokio::select! {
                biased;
                _ = &mut stopped, if !waiting.is_closed() => {
                    waiting.close();
                    continue;
                }
                first = waiting.recv() => first,
            };
            let Some(first) = first else { return };
            if waiting.len() < BATCH && !waiting.is_closed() {
                sleep(GATHERING).await;
            }
            let all = std::iter::once(first).chain(std::iter::from_fn(|| waiting.try_recv().ok()));
            self.send(all.take(BATCH).map(|span| *span).collect()).await;
        }
    }

    async fn send(&mut self, spans: Vec<Span>) {
        let (count, body, mut pauses) = (spans.len() as u64, self.collector.encode(spans), PAUSES.into_iter());
        let lost = loop {
            match self.collector.send(body.clone()).await {
                Ok(left_out) => {
                    let lost = u64::try_from(left_out.rejected_spans).unwrap_or_default().min(count);
                    self.tell(if lost == 0 {
                        String::new()
                    } else {
                        format!("it refused some: {:.200}", left_out.error_message)
                    });
                    break lost;
                }
                Err(refusal) => {
                    self.tell(refusal.to_string());
                    let Some(pause) = pauses.next().filter(|_| refusal.may_pass) else { break count };
                    sleep(pause).await;
                }
            }
        };
        self.dropped.inc_by(lost);
        self.exported.inc_by(count - lost);
    }

    fn tell(&mut self, error: String) {
        if !error.is_empty() && error != self.told {
            tracing::warn!(collector = self.collector.place(), error, "cannot export spans");
        }
        self.told = error;
    }
}
