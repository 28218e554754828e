//! Work on a large object can take a second, which must not hold up the other requests on its thread.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Work on fewer bytes than this takes a few milliseconds at worst.
const LARGE: usize = 64 << 10;
/// Further large jobs wait, which bounds the threads and the memory that they take.
const AT_ONCE: usize = 4;

pub(crate) struct Offload(Semaphore);

impl Default for Offload {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE))
    }
}

impl Offload {
    /// Runs `work`, whose input is `bytes` long.
    pub(crate) async fn run<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> T {
        if bytes < LARGE || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return work();
        }
        let _place = self.0.acquire().await;
        tokio::task::block_in_place(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_run_during_large_work() {
        let waiting = tokio::spawn(async {
            let (done, wait) = std::sync::mpsc::channel();
            tokio::spawn(async move { done.send(()) });
            Offload::default().run(LARGE, move || wait.recv_timeout(std::time::Duration::from_secs(60))).await
        });
        assert_eq!(waiting.await.unwrap(), Ok(()));
    }
}
