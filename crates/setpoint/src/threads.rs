//! A set of threads for tasks.
//!
//! A runtime is fair to tasks, so thousands of busy controllers and nodes would put thousands of turns before each step
//! of a client's request, and its watch could not keep up. The network has threads of its own, and the system shares the
//! cores between the two sets.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// One for each core. Dropping it ends their tasks.
pub(crate) struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    pub(crate) fn start(name: &str) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.on_thread_unpark(crate::rest::stir);
        // Blocking work is rare after the start, and a waiting thread holds memory.
        let runtime = builder.enable_all().thread_name(name).thread_keep_alive(Duration::from_secs(1)).build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // Without waiting: a signal may have come while a thread reads a pipe or a large store.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
