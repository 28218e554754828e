//! The part of the new server.

use std::path;

use setpoint_api::core::v1::Secret;
use setpoint_reconcile::Key;
use setpoint_store::{Folder, FolderRecords};

use super::parcel::{ETCD_FILES, Parcel};
use super::{FIELD, PeerError};
use crate::files::{self, blocking};
use crate::node::{self, pin_of_pem};
use crate::notes::{Etcd, Notes, Whereabouts};
use crate::{Error, flags, keys, server};

/// Fills the data folder, unless it is this cluster's already. So the command can stay in a service's definition.
pub(crate) async fn join(flags: &flags::Join, server: &mut flags::Server) -> Result<(), Error> {
    let flags::Join { join: Some(url), token: Some(token), ca_hash: Some(pin), certificate_key: Some(key) } = flags
    else {
        return Ok(());
    };
    // The other servers and their clients must be able to call this one.
    if server.bind_address.is_none() && server.advertise_address.is_none() {
        let url = url.clone();
        server.advertise_address = blocking(move || url.local_address()).await.or_else(node::usual_address);
    }
    let folder = path::absolute(server::folder_or_default(server.data_dir.as_deref())?).map_err(Error::System)?;
    let is_ours = files::read(&folder.join("ca.crt")).ok().map(|pem| pin_of_pem(&pem) == Some(*pin));
    match (Notes::read(&folder)?.store, is_ours) {
        (Some(Whereabouts::Etcd(_)), Some(true)) => return Ok(()),
        // An earlier try may have been cut off between its files.
        (None, Some(true) | None) if !folder.join(FolderRecords::FILES[0]).exists() => {}
        _ => return Err(PeerError::OtherCluster(folder).into()),
    }
    let client = node::as_bearer(url.clone(), *pin, token).await?;
    let secret = match client.get::<Secret>(&Key::new("kube-system", &token.secret_name())).await {
        Err(error) if matches!(error.code(), Some(401 | 403)) => None,
        found => found.map_err(PeerError::Api)?,
    };
    let sealed = secret.and_then(|mut secret| secret.data.remove(FIELD)).ok_or(PeerError::NoParcel)?;
    let Parcel { keys, etcd: servers } = Parcel::open(sealed.0, key).ok_or(PeerError::WrongKey)?;
    blocking(move || {
        let _lock = Folder::lock(&folder)?;
        keys::place(&folder, &keys, &[&keys::NAMES[..], &ETCD_FILES].concat())?;
        let [cafile, certfile, keyfile] = ETCD_FILES.map(|name| keys.contains_key(name).then(|| folder.join(name)));
        let store = Some(Whereabouts::Etcd(Etcd { servers, cafile, certfile, keyfile }));
        Ok(Notes { store, ..Notes::default() }.write(&folder)?)
    })
    .await
}
