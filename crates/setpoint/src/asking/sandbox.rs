//! A cluster in memory that holds a copy of another. It has no port, and nothing in it calls out.

use std::collections::BTreeMap;

use setpoint_api::core::v1::Service;
use setpoint_api::networking::v1::ServiceCIDR;
use setpoint_api::{json, table};
use setpoint_apiserver::{Admission, ApiServer, Config};
use setpoint_controllers::Selection;
use setpoint_explain::plan::CONTROLLERS;
use setpoint_reconcile::{Client, Key, Resource};
use setpoint_store::Store;

use crate::Error;
use crate::roles::{self, Access};
use crate::tasks::Tasks;

type Objects = BTreeMap<Resource, Vec<(Key, Vec<u8>)>>;

const CALLING_OUT: [&str; 2] = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"];
/// A record of node ports for another range, which a server draws anew from its Services.
const NO_PORTS: (&str, &str) = ("/registry/ranges/servicenodeports", "{\"range\":\"0-0\"}\n");

/// Gives its administrator.
pub(super) async fn start(objects: Objects, tasks: &mut Tasks) -> Result<Client, Error> {
    let mut config =
        Config { admission: Admission::new(&[], &CALLING_OUT.map(String::from), None)?, ..Config::default() };
    if let Some(ranges) = service_ranges(&objects) {
        config.settings.service_ranges = ranges;
    }
    let values = objects.into_iter().flat_map(|(resource, objects)| {
        let built_in = table::resources().find(|it| Resource::from(*it) == resource).and_then(|it| it.key_prefix);
        let prefix = built_in.map_or_else(|| format!("/registry/{}/{}/", resource.group, resource.plural), Into::into);
        // With a newline it counts as another server's, and so gets its defaults and loses its version.
        objects.into_iter().map(move |(key, json)| (format!("{prefix}{key}"), [json, b"\n".into()].concat().into()))
    });
    let store = Store::in_memory_holding(values.chain([(NO_PORTS.0.into(), NO_PORTS.1.into())]));
    let access = Access::to(&ApiServer::start(store, config).await?);
    let controllers = Selection::new(CONTROLLERS).map_err(|cause| Error::System(std::io::Error::other(cause)))?;
    let caches =
        roles::start_controllers(&access, setpoint_controllers::Config { controllers, ..Default::default() }, tasks);
    roles::start_scheduler(&access, setpoint_scheduler::Config::default(), caches, tasks);
    Ok(Client::in_process(roles::admin(&access.api), "setpoint"))
}

/// The cluster's own, or else a wide one around its first address.
fn service_ranges(objects: &Objects) -> Option<Vec<ipnet::IpNet>> {
    let find = |resource, key: Key| Some(&objects.get(&resource)?.iter().find(|(its, _)| *its == key)?.1);
    let declared = find(Resource::of::<ServiceCIDR>(), Key::cluster("kubernetes")).and_then(|text| {
        json::from_slice::<ServiceCIDR>(text).ok()?.spec.cidrs.iter().map(|range| range.parse().ok()).collect()
    });
    declared.or_else(|| {
        let service: Service =
            json::from_slice(find(Resource::of::<Service>(), Key::new("default", "kubernetes"))?).ok()?;
        let first: std::net::IpAddr = service.spec.cluster_ip.parse().ok()?;
        Some(vec![ipnet::IpNet::new(first, if first.is_ipv4() { 16 } else { 112 }).ok()?.trunc()])
    })
}
