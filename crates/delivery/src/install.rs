//! Gives a cluster the definitions and roles.

use futures_util::future::join_all;
use serde_json::Value;
use setpoint_api::table;
use setpoint_manifest::Manifest;
use setpoint_reconcile::{Client, Error, Resource};

use crate::address::{Address, Mode, metadata};

const FILES: [&str; 5] = [
    include_str!("../install/sync.yaml"),
    include_str!("../install/blueprint.yaml"),
    include_str!("../install/blueprint-roles.yaml"),
    include_str!("../install/module.yaml"),
    include_str!("../install/users.yaml"),
];
/// Rises with each release that changes the files, so that an older server never takes fields from a newer one.
const EDITION: u32 = 2;
const EDITION_MARK: &str = "setpoint.dev/edition";
const MANAGER: &str = "setpoint-install";

/// What became of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    /// Such as `CustomResourceDefinition syncs.setpoint.dev`.
    pub object: String,
    /// `created`, `configured`, `unchanged`, or why it was left.
    pub outcome: &'static str,
}

/// An object was not stored.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// The server refused it, or was not reached.
    #[error("cannot install {0}: {1}")]
    Refused(String, Error),
    /// The program was built with a faulty file.
    #[error("the built-in manifests are damaged: {0}")]
    Damaged(String),
}

/// Creates what is missing, and upgrades what an earlier release made. With `repairs`, it also undoes others' changes.
pub async fn install(admin: &Client, repairs: bool) -> Result<Vec<Installed>, InstallError> {
    let one = async |(address, body): (Address, Value)| match put(admin, &address, body, repairs).await {
        Ok(outcome) => Ok(Installed { object: address.to_string(), outcome }),
        Err(error) => Err(InstallError::Refused(address.to_string(), error)),
    };
    // Together, so that a first start waits for the disk once.
    join_all(objects()?.into_iter().map(one)).await.into_iter().collect()
}

async fn put(admin: &Client, address: &Address, mut body: Value, repairs: bool) -> Result<&'static str, Error> {
    let before = admin.get_metadata(&address.resource, &address.key).await?.map(|it| it.metadata);
    match before.as_ref().and_then(|it| it.annotations.get(EDITION_MARK)?.parse::<u32>().ok()) {
        Some(edition) if edition > EDITION => return Ok("is from a later release, and was left"),
        Some(EDITION) if !repairs => return Ok("unchanged"),
        _ => body["metadata"]["annotations"][EDITION_MARK] = EDITION.to_string().into(),
    }
    let after = address.apply(admin, MANAGER, &body, Mode::Real).await?;
    Ok(match before {
        None => "created",
        Some(before) if before.resource_version == metadata(&after, "resourceVersion") => "unchanged",
        Some(_) => "configured",
    })
}

fn objects() -> Result<Vec<(Address, Value)>, InstallError> {
    let mut objects = Vec::new();
    for file in FILES {
        let manifests = setpoint_manifest::parse("install", file.as_bytes());
        for Manifest { api_version, kind, namespace, name, body, .. } in
            manifests.map_err(|error| InstallError::Damaged(error.to_string()))?
        {
            let facts = table::resources().find(|it| it.api_version == api_version && it.kind == kind);
            let resource = Resource::from(facts.ok_or_else(|| InstallError::Damaged(kind.clone()))?);
            objects.push((Address::new(&resource, &kind, &namespace, &name), body));
        }
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use setpoint_api::apiextensions::v1::CustomResourceDefinition;
    use setpoint_api::json;

    use super::*;

    #[test]
    fn each_object_is_setpoints_own_and_has_no_stray_field() {
        let objects = objects().unwrap();
        assert!(objects.len() > FILES.len());
        for (address, body) in objects {
            if address.kind == "CustomResourceDefinition" {
                let strays = json::decode(body.to_string().as_bytes(), &mut CustomResourceDefinition::default());
                assert_eq!(Vec::from_iter(strays.unwrap().iter().map(ToString::to_string)), [""; 0]);
            }
            let name = address.key.name();
            assert!(name.starts_with("setpoint:") || name.ends_with(".setpoint.dev"), "{name}");
        }
    }
}
