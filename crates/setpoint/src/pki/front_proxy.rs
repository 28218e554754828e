//! The cluster's own authority for front proxies, and the certificate that aggregated APIs know the server by.
//!
//! It is not the authority for users, or each of them could claim to be any other.

use std::path::Path;

use setpoint_api::Time;
use setpoint_apiserver::Config;

use super::authority::{Authority, FRONT_PROXY};
use crate::Error;
use crate::files::{self, Outlives};

const CLIENT: &str = "front-proxy-client";

/// Makes `config` trust that authority and show that certificate. The caller holds the folder's lock.
pub(crate) fn add_own(config: &mut Config, folder: &Path, now: Time) -> Result<(), Error> {
    let (authority, unsaved) = Authority::prepare(folder, &FRONT_PROXY, now)?;
    unsaved.save()?;
    // Its key lies beside the authority's, so a short life would protect nothing.
    let client = authority.lasting_client(CLIENT, now)?;
    let [certificate, key] = ["crt", "key"].map(|extension| folder.join(CLIENT).with_extension(extension));
    for (path, pem) in [(&certificate, client.certificate.pem()), (&key, client.key.serialize_pem())] {
        files::replace(path, pem.as_bytes(), Outlives::Process).map_err(super::PkiError::from)?;
    }
    config.aggregation.show_certificate(&certificate, &key)?;

    let proxy = &mut config.front_proxy;
    proxy.authorities = String::from_utf8_lossy(&authority.pem).into();
    for (names, own) in [
        (&mut proxy.allowed_names, CLIENT),
        (&mut proxy.username_headers, "X-Remote-User"),
        (&mut proxy.uid_headers, "X-Remote-Uid"),
        (&mut proxy.group_headers, "X-Remote-Group"),
        (&mut proxy.extra_prefixes, "X-Remote-Extra-"),
    ] {
        names.retain(|name| name != own);
        names.push(own.into());
    }
    Ok(())
}
