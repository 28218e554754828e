//! The promises that every back end keeps, written once against the public interface.

mod commits;
mod model;
mod snapshots;
mod watches;

use tempfile::TempDir;

use super::Table;
use crate::{Options, Store};

/// Opens an empty store of some back end.
type Open = fn(Options) -> Fixture;

struct Fixture {
    store: Store,
    pods: Table,
    nodes: Table,
    /// The folder or the etcd.
    _ground: Box<dyn Send + Sync>,
}

impl Fixture {
    fn new(store: Store, ground: impl Send + Sync + 'static) -> Self {
        Self {
            pods: Table::new(&store, "pods"),
            nodes: Table::new(&store, "minions"),
            store,
            _ground: Box::new(ground),
        }
    }

    fn memory(options: Options) -> Self {
        Self::new(Store::in_memory_with(options), ())
    }

    fn file(options: Options) -> Self {
        let folder = TempDir::new().unwrap();
        Self::new(Store::open_with(&folder, options).unwrap(), folder)
    }

    #[cfg(target_os = "linux")]
    fn etcd(options: Options) -> Self {
        let etcd = testbed::Etcd::start(1, &["--election-timeout=100", "--heartbeat-interval=10"]).unwrap();
        Self::new(Store::connect(&super::etcd::settings(&etcd.urls()), options).unwrap(), etcd)
    }
}

/// Makes a test of each `async fn` for each back end.
macro_rules! on_every_back_end {
    ($($case:ident),* $(,)?) => {
        $crate::tests::contract::on_every_back_end!(@one memory $($case)*);
        $crate::tests::contract::on_every_back_end!(@one file $($case)*);
        #[cfg(target_os = "linux")]
        $crate::tests::contract::on_every_back_end!(@one etcd $(#[ignore = "needs etcd"] $case)*);
    };
    (@one $back_end:ident $($(#[$mark:meta])? $case:ident)*) => {
        mod $back_end {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            $(#[$mark])?
            async fn $case() {
                super::$case($crate::tests::contract::Fixture::$back_end).await;
            })*
        }
    };
}
use on_every_back_end;
