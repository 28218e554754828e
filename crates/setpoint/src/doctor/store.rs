//! The database and its disk, or etcd and its members.

use std::path::Path;

use setpoint_store::{EtcdRecords, FolderRecords, Health, Record};

use super::Report;
use crate::flags::EtcdAccess;
use crate::notes::{Etcd, Notes};
use crate::{Error, console, encryption, storage};

const TOPIC: &str = "store";
/// In MiB. Below the first, the log cannot be folded into the database.
const ROOM: (u64, u64) = (8, 256);
/// Four fifths of etcd's usual quota, in MiB. Before 3.6 it does not tell its own.
const LARGE_ETCD: i64 = 2048 * 4 / 5;

pub(super) fn check(folder: &Path, notes: &Notes, report: &mut Report) {
    check_objects(folder, notes, report).unwrap_or_else(|error| report.problem(TOPIC, error));
    match rustix::fs::statvfs(folder).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >> 20) {
        Ok(free) if free < ROOM.0 => report.problem(
            "disk",
            format_args!("it is full, with {free} MiB free\nMake room. Writes then resume by themselves."),
        ),
        Ok(free) if free < ROOM.1 => {
            report.warning("disk", format_args!("only {free} MiB are free\nMake room before writes are refused."))
        }
        Ok(free) => report.fine("disk", format_args!("{free} MiB are free")),
        Err(cause) => report.warning("disk", format_args!("cannot tell its free space: {cause}")),
    }
}

fn check_objects(folder: &Path, notes: &Notes, report: &mut Report) -> Result<(), Error> {
    // Keys that cannot be read are reported with the certificates.
    let (keys, mut count) = (encryption::of_folder(folder, notes).ok(), 0);
    let visit = |record: Record| {
        count += 1;
        keys.as_ref().map_or(Ok(()), |keys| Ok::<_, Error>(encryption::check(keys, &record)?))
    };
    let (what, revision) = if let Some(etcd) = storage::locate(folder, notes, &EtcdAccess::default())? {
        check_etcd(&etcd, report)?;
        let records = etcd.records_of_cluster()?;
        records.each(visit)?;
        ("etcd holds the cluster", records.revision()?)
    } else {
        let records = FolderRecords::open(folder)?;
        records.each(visit)?;
        ("the database is whole", records.revision())
    };
    report.fine(TOPIC, format_args!("{what}, with {} at revision {revision}", console::count(count, "object")));
    Ok(())
}

fn check_etcd(etcd: &Etcd, report: &mut Report) -> Result<(), Error> {
    let records = EtcdRecords::connect(&etcd.settings()?)?;
    for Health { endpoint, status } in records.members() {
        let status = match status {
            Ok(status) => status,
            Err(error) => {
                report.problem(
                    TOPIC,
                    format_args!("{error}\nStart that member of etcd, or take it out of --etcd-servers."),
                );
                continue;
            }
        };
        let (size, errors) = (status.db_size >> 20, status.errors.join("; "));
        match () {
            () if errors.contains("NOSPACE") => report.problem(
                TOPIC,
                format_args!("{endpoint} has reached its quota\nRun etcdctl's `compact`, `defrag --cluster` and `alarm disarm`."),
            ),
            () if !errors.is_empty() => report.problem(TOPIC, format_args!("{endpoint} says: {errors}\nSee that member's log.")),
            () if size > LARGE_ETCD => report.warning(
                TOPIC,
                format_args!("{endpoint} holds {size} MiB\nRun `etcdctl defrag`, unless its --quota-backend-bytes is well above that."),
            ),
            () => report.fine(TOPIC, format_args!("{endpoint} runs etcd {}, has a leader, and holds {size} MiB", status.version)),
        }
    }
    Ok(())
}
