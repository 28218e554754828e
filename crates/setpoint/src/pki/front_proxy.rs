//! The cluster's own authority for front proxies, and the certificate that aggregated APIs know the server by.
//!
//! It is not the authority for users, or each of them could claim to be any other.

use std::path::Path;

use setpoint_api::Time;
use setpoint_apiserver::Config;

use super::authority::{Authority, FRONT_PROXY};
use crate::Error;

const CLIENT: &str = "front-proxy-client";

/// Makes `config` trust that authority and show that certificate. The caller holds the folder's lock.
pub(crate) fn add_own(config: &mut Config, folder: &Path, now: Time) -> Result<(), Error> {
    let (authority, unsaved) = Authority::prepare(folder, &FRONT_PROXY, now)?;
    unsaved.save()?;
    // It is only in memory, so that a server can start on a full disk.
    let client = authority.lasting_client(CLIENT, now)?;
    config.aggregation.show_issued(client.certificate.pem(), client.key.serialize_pem())?;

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
