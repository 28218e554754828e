//! Which store a data folder goes with. Opening the wrong one would show an empty cluster, so doubt is refused.

use std::path::{self, Path, PathBuf};
use std::time::Duration;

use setpoint_store::{Endpoint, EtcdRecords, EtcdSettings, Folder, FolderRecords, OpenError, Options, Store};

use crate::flags::{self, EtcdAccess};
use crate::notes::{self, Etcd, Notes, Whereabouts};
use crate::{Error, console, pki};

/// Every cluster has this key.
const SIGN_OF_LIFE: &str = "/registry/namespaces/kube-system";
/// A cluster has this key once its controllers have an authority.
const PUBLISHED_AUTHORITY: &str = "/registry/configmaps/kube-system/kube-root-ca.crt";
const USUAL_COMPACTION: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageError {
    #[error(
        "the data folder {0} holds a cluster of its own, which --etcd-servers would leave behind\n  \
         Move it with `setpoint backup` and `setpoint restore --etcd-servers`, or pick another folder with --data-dir."
    )]
    OwnStore(PathBuf),
    #[error(
        "the etcd at {0} holds no cluster, though this data folder belongs to one\n  \
         Check --etcd-servers, or fill it with `setpoint restore`. To begin again, remove {file} from the folder.",
        file = notes::FILE
    )]
    EmptyEtcd(String),
    #[error("a restore into the data folder {0} has not finished\n  Run `setpoint restore` again.")]
    HalfRestored(PathBuf),
    #[error("{0:?} in {file} is no address of etcd\n  Give --etcd-servers again.", file = notes::FILE)]
    Member(String),
    #[error("{0} needs an authority to check its certificate with\n  Give --etcd-cafile.")]
    NoAuthority(Endpoint),
    #[error("the flags for etcd's TLS would have no effect, since no member is https\n  Correct --etcd-servers.")]
    NoTls,
    #[error("{0} has an effect only on etcd\n  Give --etcd-servers too, or remove the flag.")]
    NeedsEtcd(&'static str),
}

/// A store, and the lock on its data folder unless it holds that itself.
pub(crate) struct Opened {
    pub(crate) store: Store,
    pub(crate) _lock: Option<Folder>,
}

/// The etcd that the flags or else the `notes` name. `None` if the objects are in the folder.
pub(crate) fn locate(folder: &Path, notes: &Notes, flags: &EtcdAccess) -> Result<Option<Etcd>, Error> {
    let has_database = folder.join(FolderRecords::FILES[0]).symlink_metadata().is_ok();
    match (Etcd::named_by(flags)?, &notes.store) {
        (_, Some(Whereabouts::Restoring)) => Err(StorageError::HalfRestored(folder.into()).into()),
        (Some(_), _) if has_database => Err(StorageError::OwnStore(folder.into()).into()),
        (Some(named), _) => Ok(Some(named)),
        (None, Some(Whereabouts::Etcd(remembered))) => Ok(Some(remembered.clone())),
        (None, Some(Whereabouts::Folder)) if !has_database => {
            let cause =
                format!("{} is missing (to begin again without it, remove {})", FolderRecords::FILES[0], notes::FILE);
            Err(OpenError::Damaged { folder: folder.into(), cause }.into())
        }
        (None, _) => Ok(None),
    }
}

/// Records in `notes` which it was. `makes_authority` is whether the server will serve under a new one.
pub(crate) fn open(
    folder: &Path,
    notes: &mut Notes,
    flags: &flags::Storage,
    makes_authority: bool,
) -> Result<Opened, Error> {
    if flags.etcd.etcd_servers.as_ref().is_some_and(|members| members.0.is_empty()) {
        console::warn("ignoring --etcd-servers: it is empty");
    }
    let Some(etcd) = locate(folder, notes, &flags.etcd)? else {
        if flags.etcd_compaction_interval.is_some() {
            return Err(StorageError::NeedsEtcd("--etcd-compaction-interval").into());
        }
        notes.store = Some(Whereabouts::Folder);
        return Ok(Opened { store: Store::open(folder)?, _lock: None });
    };
    let compaction_interval = flags.etcd_compaction_interval.unwrap_or(USUAL_COMPACTION);
    let (settings, lock) = (EtcdSettings { compaction_interval, ..etcd.settings()? }, Folder::lock(folder)?);
    if let Some(Whereabouts::Etcd(earlier)) = &notes.store {
        if !earlier.servers.iter().any(|member| etcd.servers.contains(member)) {
            console::warn(format_args!("this data folder last used the etcd at {}", earlier.servers.join(",")));
        }
        etcd.records_of_cluster()?;
    } else if makes_authority && EtcdRecords::connect(&settings)?.holds(PUBLISHED_AUTHORITY)? {
        console::warn(
            "the cluster in this etcd has an authority, and this server makes another, which its pods will not trust\n  \
             Start it with the command from `setpoint token --server`, or put ca.crt, ca.key and sa.key in its folder.",
        );
    }
    let store = Store::connect(&settings, Options::default())?;
    notes.store = Some(Whereabouts::Etcd(etcd));
    Ok(Opened { store, _lock: Some(lock) })
}

impl Etcd {
    pub(crate) fn named_by(flags: &EtcdAccess) -> Result<Option<Self>, Error> {
        let Some(members) = flags.etcd_servers.as_ref().filter(|members| !members.0.is_empty()) else {
            return Ok(None);
        };
        let absolute = |file: &Option<PathBuf>| file.as_ref().map(path::absolute).transpose().map_err(Error::System);
        Ok(Some(Self {
            servers: members.0.iter().map(Endpoint::to_string).collect(),
            cafile: absolute(&flags.etcd_cafile)?,
            certfile: absolute(&flags.etcd_certfile)?,
            keyfile: absolute(&flags.etcd_keyfile)?,
        }))
    }

    /// Refuses an etcd that has lost its data.
    pub(crate) fn records_of_cluster(&self) -> Result<EtcdRecords, Error> {
        let records = EtcdRecords::connect(&self.settings()?)?;
        records.revision()?;
        if records.holds(SIGN_OF_LIFE)? {
            Ok(records)
        } else {
            Err(StorageError::EmptyEtcd(self.servers.join(",")).into())
        }
    }

    /// Reads the files that it names.
    pub(crate) fn settings(&self) -> Result<EtcdSettings, Error> {
        let endpoints = self.servers.iter().map(|url| url.parse().map_err(|_| StorageError::Member(url.clone())));
        let endpoints: Vec<Endpoint> = endpoints.collect::<Result<_, _>>()?;
        let pair = self.certfile.as_deref().zip(self.keyfile.as_deref());
        let tls = match (endpoints.iter().find(|member| member.is_tls()), &self.cafile) {
            (Some(_), Some(authorities)) => Some(pki::given::for_etcd(authorities, pair)?),
            (Some(member), None) => return Err(StorageError::NoAuthority(member.clone()).into()),
            (None, None) if pair.is_none() => None,
            (None, _) => return Err(StorageError::NoTls.into()),
        };
        Ok(EtcdSettings { endpoints, tls, compaction_interval: Duration::ZERO })
    }
}
