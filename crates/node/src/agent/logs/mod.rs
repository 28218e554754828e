//! Reading containers' logs.

mod files;
mod record;
mod watch;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use files::{Cursor, Step};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{Stream, TryStreamExt, stream};
pub(super) use record::View;
use watch::Watch;
pub(super) use watch::Watcher;

/// How often a followed log is read with no sign that it grew: where inotify works, and where it does not.
const LOOK: (Duration, Duration) = (Duration::from_secs(10), Duration::from_millis(250));

/// What it takes to go on reading as a log grows.
pub(super) struct Follow {
    pub(super) watcher: Option<Arc<Watcher>>,
    /// Returns once nothing more will be written.
    pub(super) ended: BoxFuture<'static, ()>,
}

/// The text of a log's last `lines`, and of that the last `bytes`.
pub(super) async fn tail(path: &Path, lines: usize, bytes: usize) -> io::Result<Vec<u8>> {
    let pieces = read(path.into(), Some(lines), View::default(), None).await?;
    let keep_last = async |mut text: Vec<u8>, piece: Bytes| {
        text.extend_from_slice(&piece);
        text.drain(..text.len().saturating_sub(bytes));
        Ok(text)
    };
    pieces.try_fold(Vec::new(), keep_last).await
}

/// What `view` shows of the newest file, or of its last `lines`, and of the files that come after it.
pub(super) async fn read(
    path: PathBuf,
    lines: Option<usize>,
    view: View,
    follow: Option<Follow>,
) -> io::Result<impl Stream<Item = io::Result<Bytes>> + Send> {
    let (watcher, ended) = follow.map_or((None, None), |follow| (follow.watcher, Some(follow.ended)));
    let opening = tokio::task::spawn_blocking(move || {
        let watch = watcher.zip(path.parent()).and_then(|(watcher, folder)| watcher.watch(folder).ok());
        Cursor::open(path, lines).map(|cursor| (cursor, watch))
    });
    let (cursor, watch) = opening.await??;
    Ok(stream::try_unfold(Reading { cursor, view, watch, ended }, Reading::next))
}

struct Reading {
    cursor: Cursor,
    view: View,
    watch: Option<Watch>,
    /// `None` if the reading stops at the log's present end.
    ended: Option<BoxFuture<'static, ()>>,
}

impl Reading {
    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        while !self.view.is_full() {
            let shown;
            (shown, self) = tokio::task::spawn_blocking(move || (self.advance(), self)).await?;
            match (shown?, &mut self.ended) {
                (Some(shown), _) if shown.is_empty() => {}
                (Some(shown), _) => return Ok(Some((shown.into(), self))),
                (None, None) => break,
                (None, Some(ended)) => {
                    let look = if self.watch.is_some() { LOOK.0 } else { LOOK.1 };
                    tokio::select! {
                        () = ended => self.ended = None,
                        Some(()) = OptionFuture::from(self.watch.as_mut().map(Watch::changed)) => {}
                        () = tokio::time::sleep(look) => {}
                    }
                }
            }
        }
        Ok(None)
    }

    /// `None` at the end.
    fn advance(&mut self) -> io::Result<Option<Vec<u8>>> {
        Ok(match self.cursor.advance()? {
            Step::Bytes(bytes) => Some(self.view.feed(&bytes)),
            Step::NextFile => {
                self.view.end_file();
                Some(Vec::new())
            }
            Step::End => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use futures_util::{FutureExt, StreamExt};

    use super::*;

    fn records(lines: &[&str]) -> String {
        lines.iter().map(|line| format!("2030-01-01T00:00:00Z stdout F {line}\n")).collect()
    }

    #[tokio::test]
    async fn a_tail_is_bounded_in_lines_and_bytes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, records(&["one", "two", "three"])).unwrap();
        assert_eq!(tail(file.path(), 2, 100).await.unwrap(), b"two\nthree\n");
        assert_eq!(tail(file.path(), 2, 4).await.unwrap(), b"ree\n");
        assert!(tail(&file.path().with_extension("absent"), 1, 1).await.is_err());
    }

    #[tokio::test]
    async fn a_follower_crosses_a_rotation_and_reads_all_before_it_ends() {
        let (folder, watcher) = (tempfile::tempdir().unwrap(), Watcher::new().unwrap());
        let (path, (end, ended)) = (folder.path().join("0.log"), tokio::sync::oneshot::channel::<()>());
        let rotate = |time, line| {
            fs::rename(&path, path.with_extension(format!("log.{time}"))).unwrap();
            fs::write(&path, records(&[line])).unwrap();
        };
        fs::write(&path, records(&["old", "one"])).unwrap();
        let follow = Follow { watcher: Some(watcher.clone()), ended: ended.map(drop).boxed() };
        tokio::spawn(async move { watcher.run().await });
        let mut pieces = Box::pin(read(path.clone(), Some(1), View::default(), Some(follow)).await.unwrap());
        assert_eq!(pieces.next().await.unwrap().unwrap(), "one\n");
        let (piece, ()) = tokio::join!(biased; pieces.next(), async { rotate(1, "two") });
        assert_eq!(piece.unwrap().unwrap(), "two\n");
        rotate(2, "last");
        drop(end);
        assert_eq!(pieces.try_collect::<Vec<_>>().await.unwrap(), ["last\n"]);
    }
}
