//! Fills a data folder, and perhaps an etcd, from a backup.

use std::fs::{self, DirBuilder, File};
use std::io::BufReader;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::{Kind, Time};
use setpoint_store::{EtcdRecords, Folder, FolderRecords, Record, RecordsError, Revision};

use super::BackupError;
use super::format::{Flaw, Reader, Sort};
use crate::files::Outlives;
use crate::keys::{self, Keys};
use crate::notes::{self, Etcd, Notes, Whereabouts};
use crate::{Error, console, flags, kubeconfig, server};

/// All of a backup but its objects.
#[derive(Default)]
struct Summary {
    revision: Revision,
    flags: Vec<String>,
    keys: Keys,
    objects: usize,
    largest: Option<Record>,
}

/// Everything is checked before anything is changed.
pub(crate) fn restore(flags: &flags::Restore) -> Result<(), Error> {
    let (folder, file) = (server::folder_or_default(flags.data_dir.as_deref())?, &flags.file);
    let summary = summarise(file)?;
    let named = Etcd::named_by(&flags.etcd)?;
    let etcd = named.as_ref().map(|etcd| connect(etcd, flags.force)).transpose()?;
    etcd.as_ref().zip(summary.largest.as_ref()).map_or(Ok(()), |(etcd, largest)| etcd.check_size(largest))?;
    let lock = Folder::lock(&folder)?;
    let earlier = Notes::read(&folder).unwrap_or_default().store;
    if let (Some(Whereabouts::Etcd(used)), None) = (&earlier, &etcd) {
        return Err(BackupError::WhichStore(folder, used.servers.join(",")).into());
    }
    let is_second_try = earlier == Some(Whereabouts::Restoring);
    let taken = Vec::from_iter(cluster_files().filter(|name| folder.join(name).symlink_metadata().is_ok()));
    if let Some(name) = taken.first().filter(|_| !flags.force && !is_second_try) {
        return Err(BackupError::FolderTaken(folder, name).into());
    }

    let aside = (!taken.is_empty()).then(|| move_aside(&folder, &taken)).transpose()?;
    Notes { store: Some(Whereabouts::Restoring), ..Notes::default() }.write(&folder)?;
    keys::place(&folder, &summary.keys, &keys::NAMES)?;
    let (floor, records) = (summary.revision.far_ahead(), records(file, summary.revision)?);
    match &etcd {
        Some(etcd) => etcd.replace(floor, records)?,
        None => FolderRecords::create(&lock, [summary.revision, floor], records)?,
    }
    let store = Some(named.map_or(Whereabouts::Folder, Whereabouts::Etcd));
    Notes { store, ..Notes::default() }.write_to_outlive(&folder, Outlives::PowerCut)?;

    let place = if etcd.is_some() { "etcd".into() } else { folder.display().to_string() };
    console::say(format_args!("Restored {} into {place}.", console::count(summary.objects, "object")));
    aside.inspect(|aside| console::say(format_args!("What the folder held is in {}.", aside.display())));
    if etcd.is_some() {
        console::note("Kubernetes would count revisions otherwise, so do not run it beside Setpoint on this etcd.");
    }
    let words = [format!("--data-dir={}", folder.display())].into_iter().chain(summary.flags);
    console::say(format_args!("Start the cluster with:\n\nsetpoint up {}", console::shell_flags(words)));
    Ok(())
}

fn parts(file: &Path) -> Result<impl Iterator<Item = Result<(Sort, Record), Error>>, Error> {
    let unfit = move |flaw| Error::from(BackupError::Unfit(file.into(), flaw));
    let reader = File::open(file).map_err(Flaw::Unreadable).and_then(|file| Reader::begin(BufReader::new(file)));
    Ok(reader.map_err(unfit)?.map(move |part| part.map_err(unfit)))
}

fn summarise(file: &Path) -> Result<Summary, Error> {
    let mut summary = Summary::default();
    for part in parts(file)? {
        match part? {
            (Sort::Head, head) => {
                summary.revision = head.revision;
                summary.flags = String::from_utf8_lossy(&head.value).lines().map(console::inert).collect();
            }
            (Sort::File, Record { key, value, .. }) => drop(summary.keys.insert(key, value.into())),
            (Sort::Key, record) => {
                summary.objects += 1;
                summary.largest =
                    summary.largest.into_iter().chain([record]).max_by_key(|it| it.key.len() + it.value.len());
            }
        }
    }
    Ok(summary)
}

/// Definitions come last and newest, since a custom object that is newer than its own is taken to have its defaults.
fn records(file: &Path, newest: Revision) -> Result<impl Iterator<Item = Result<Record, Error>>, Error> {
    let pass = |definitions: bool| {
        let prefix = CustomResourceDefinition::RESOURCE.key_prefix.unwrap_or_default();
        Ok::<_, Error>(parts(file)?.filter_map(move |part| match part {
            Ok((Sort::Key, record)) if record.key.starts_with(prefix) == definitions => {
                let revision = if definitions { newest } else { record.revision };
                Some(Ok(Record { revision, ..record }))
            }
            other => other.err().map(Err),
        }))
    };
    Ok(pass(false)?.chain(pass(true)?))
}

fn connect(etcd: &Etcd, may_replace: bool) -> Result<EtcdRecords, Error> {
    let records = EtcdRecords::connect(&etcd.settings()?)?;
    match records.count().map_err(RecordsError::Failed)? {
        (keys @ 1.., _) if !may_replace && !records.is_half_restored() => Err(BackupError::EtcdTaken(keys).into()),
        (_, 1..) => Err(BackupError::ServersRun.into()),
        _ => Ok(records),
    }
}

/// The notes go last, so that a folder which is only partly cleared is refused.
fn cluster_files() -> impl Iterator<Item = &'static str> {
    FolderRecords::FILES.into_iter().chain(keys::NAMES).chain([kubeconfig::FILE, notes::FILE])
}

fn move_aside(folder: &Path, names: &[&str]) -> Result<PathBuf, BackupError> {
    let aside = folder.join(format!("replaced-{}-{:04x}", Time::now().to_string().replace(':', ""), fastrand::u16(..)));
    DirBuilder::new().mode(0o700).create(&aside).map_err(|cause| BackupError::Aside(folder.into(), cause))?;
    for name in names {
        fs::rename(folder.join(name), aside.join(name))
            .map_err(|cause| BackupError::Aside(folder.join(name), cause))?;
    }
    Ok(aside)
}
