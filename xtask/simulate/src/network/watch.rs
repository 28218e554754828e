//! A watch that runs behind, and breaks.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use http_body_util::BodyExt;
use setpoint_apiserver::Body;
use tokio::time::{Instant, sleep_until};
use tower::BoxError;

use super::Link;

const EXPIRED: &str = concat!(r#"{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired"}}"#, "\n");

struct Watch {
    link: Link,
    /// `None` once the server has ended it.
    source: Option<Body>,
    lag: Duration,
    /// Chunks, and when each is due.
    held: VecDeque<(Instant, Bytes)>,
    breaks_at: Option<Instant>,
}

pub(super) fn troubled(link: Link, source: Body) -> impl Stream<Item = Result<Bytes, BoxError>> {
    let weather = link.network.weather();
    let lag = weather.lag();
    if !lag.is_zero() {
        link.network.count("fault: watches delayed");
    }
    let breaks_at = weather.lifetime(lag).map(|lifetime| Instant::now() + lifetime);
    let watch = Watch { link, source: Some(source), lag, held: VecDeque::new(), breaks_at };
    stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) })
}

impl Watch {
    async fn next(&mut self) -> Option<Result<Bytes, BoxError>> {
        while self.source.is_some() || !self.held.is_empty() {
            let due = self.held.front().map(|(due, _)| *due);
            tokio::select! {
                biased;
                Some(()) = at(self.breaks_at) => return Some(self.break_off()),
                Some(()) = at(due) => {
                    let (_, chunk) = self.held.pop_front()?;
                    return Some(self.link.check().map(|()| self.link.as_seen(chunk)));
                }
                Some(frame) = async { Some(self.source.as_mut()?.frame().await) } => {
                    match frame.and_then(|frame| frame.ok()?.into_data().ok()) {
                        Some(chunk) => self.held.push_back((Instant::now() + self.lag, chunk)),
                        None => self.source = None,
                    }
                }
            }
        }
        None
    }

    /// What was held back is lost. After an expiry the cache lists again, and so never sees those changes one by one.
    fn break_off(&mut self) -> Result<Bytes, BoxError> {
        (self.source, self.held) = (None, VecDeque::new());
        if fastrand::u8(..3) == 0 {
            self.link.network.count("fault: watches expired");
            return Ok(EXPIRED.into());
        }
        self.link.network.count("fault: watches cut");
        Err("the watch was cut".into())
    }
}

async fn at(time: Option<Instant>) -> Option<()> {
    sleep_until(time?).await;
    Some(())
}
