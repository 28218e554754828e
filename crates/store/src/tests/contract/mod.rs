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
    _folder: Option<TempDir>,
}

impl Fixture {
    fn new(store: Store, folder: Option<TempDir>) -> Self {
        Self { pods: Table::new(&store, "pods"), nodes: Table::new(&store, "minions"), store, _folder: folder }
    }

    fn memory(options: Options) -> Self {
        Self::new(Store::in_memory_with(options), None)
    }

    fn file(options: Options) -> Self {
        let folder = TempDir::new().unwrap();
        Self::new(Store::open_with(&folder, options).unwrap(), Some(folder))
    }
}

/// Makes a test of each `async fn` for each back end.
macro_rules! on_every_back_end {
    ($($case:ident),* $(,)?) => {
        $crate::tests::contract::on_every_back_end!(@one memory $($case)*);
        $crate::tests::contract::on_every_back_end!(@one file $($case)*);
    };
    (@one $back_end:ident $($case:ident)*) => {
        mod $back_end {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                super::$case($crate::tests::contract::Fixture::$back_end).await;
            })*
        }
    };
}
use on_every_back_end;
