//! Writes a backup of a cluster, which may be running.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path};

use setpoint_apiserver::Encryption;
use setpoint_store::{EtcdRecords, FolderRecords, Record, Revision, SERVERS};

use super::BackupError;
use super::format::{MAGIC, Sort, Writer};
use crate::notes::Notes;
use crate::{Error, console, encryption, flags, keys, server, storage};

enum Source {
    Folder(FolderRecords),
    Etcd(EtcdRecords),
}

pub(crate) fn take(flags: &flags::Backup) -> Result<(), Error> {
    let (folder, file) = (server::folder_or_default(flags.data_dir.as_deref())?, &flags.file);
    if file.symlink_metadata().is_ok() && !is_replaceable(file) {
        return Err(BackupError::InTheWay(file.clone()).into());
    }
    let notes = Notes::read(&folder)?;
    let source = match storage::locate(&folder, &notes, &flags.etcd)? {
        Some(etcd) => Source::Etcd(etcd.records_of_cluster()?),
        None if folder.join(FolderRecords::FILES[0]).exists() => Source::Folder(FolderRecords::open(&folder)?),
        None => return Err(BackupError::NoCluster(folder).into()),
    };
    // After the moment of the objects, so that a key which was added meanwhile is there.
    let keys = keys::gather(&folder, &notes)?;
    // A folder with no keys is not a server's, and its user has them elsewhere.
    let seals = (!keys.is_empty()).then(|| encryption::of_folder(&folder, &notes)).transpose()?;
    let draft = file.with_added_extension(format!("{:08x}.part", fastrand::u32(..)));
    let written =
        write(&source, &notes, (&keys, seals.as_ref()), &draft, file).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    let names = Vec::from_iter(keys.keys().map(String::as_str)).join(", ");
    console::say(format_args!("Wrote {} to {}.", console::count(written, "object"), file.display()));
    if keys.is_empty() {
        console::warn("the data folder has no keys, so the backup has none");
    } else {
        console::say(format_args!("It also holds {names}, so whoever can read it controls the cluster."));
    }
    if !notes.files.is_empty() {
        console::warn(format_args!("it lacks the files of {}; keep those too", notes.files.join(", ")));
    }
    Ok(())
}

/// An earlier backup, or an empty file such as `mktemp` makes.
fn is_replaceable(file: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || File::open(file)?.take(MAGIC.len() as u64).read_to_end(&mut start);
    file.is_file() && read().is_ok() && (start.is_empty() || start == MAGIC)
}

/// Gives the number of objects. It fails at one that `seals` could not open.
fn write(
    source: &Source,
    notes: &Notes,
    (keys, seals): (&keys::Keys, Option<&Encryption>),
    draft: &Path,
    file: &Path,
) -> Result<usize, Error> {
    let failed = |cause: io::Error| Error::from(BackupError::Write(file.into(), cause));
    let out = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft).map_err(failed)?;
    let mut writer = Writer::begin(BufWriter::new(out)).map_err(failed)?;
    let revision = match source {
        Source::Folder(folder) => folder.revision(),
        Source::Etcd(etcd) => etcd.revision()?,
    };
    let part = |key: &str, revision, value: &[u8]| Record {
        key: key.into(),
        revision,
        expires_at: None,
        value: value.to_vec().into(),
    };
    writer.add(Sort::Head, &part("", revision, notes.flags.join("\n").as_bytes())).map_err(failed)?;
    for (name, content) in keys {
        writer.add(Sort::File, &part(name, Revision::default(), content)).map_err(failed)?;
    }
    let mut count = 0;
    // The servers of now will not be those of then.
    let add = |record: Record| match record.key.starts_with(SERVERS) {
        true => Ok(()),
        false => {
            seals.map_or(Ok(()), |seals| encryption::check(seals, &record))?;
            writer.add(Sort::Key, &record).map(|()| count += 1).map_err(failed)
        }
    };
    match source {
        Source::Folder(folder) => folder.each(add)?,
        Source::Etcd(etcd) => etcd.each(add)?,
    }
    let finish = || {
        writer.finish()?.into_inner()?.sync_all()?;
        fs::rename(draft, file)?;
        path::absolute(file)?.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    finish().map(|()| count).map_err(failed)
}
