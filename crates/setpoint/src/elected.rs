//! The controllers and the scheduler of one server among several. Each runs while it holds its Lease.

use setpoint_apiserver::ApiServer;
use setpoint_reconcile::Election;

use crate::roles::{self, Access};
use crate::tasks::Tasks;

/// Calls `start` each time that `program` is elected here. Each term has new caches, so a standby holds none.
pub(crate) fn run(
    api: &ApiServer,
    program: &'static str,
    election: Election,
    tasks: &mut Tasks,
    start: impl Fn(&Access, &mut Tasks) + Send + Sync + 'static,
) {
    let (api, shutdown) = (api.clone(), tasks.token());
    tasks.try_spawn(program, async move {
        loop {
            let (mut term, mut failure) = (Tasks::default(), None);
            let _stop_at_the_end = term.token().drop_guard();
            let outcome = election
                .lead(roles::candidate(&api, program), shutdown.clone(), |fence| {
                    start(&Access { api: api.clone(), fence: Some(fence) }, &mut term);
                    async { failure = Some(term.failure().await) }
                })
                .await;
            term.stop().await;
            match (failure, outcome) {
                (Some(error), _) => return Err(error),
                (None, Ok(())) => return Ok(()),
                (None, Err(deposed)) => tracing::warn!("{deposed}; standing by"),
            }
        }
    });
}
