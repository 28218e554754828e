//! Addresses and node ports. Each is taken or freed in the commit of its Service, so none can leak or be given twice.
//!
//! The records are Kubernetes' own: an IPAddress for each address, and one bitmap for all node ports.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use setpoint_api::core::v1::{RangeAllocation, Service};
use setpoint_api::meta::v1::{ObjectMeta, TypeMeta};
use setpoint_api::networking::v1::{IPAddress, IPAddressSpec, ParentReference};
use setpoint_api::{ByteString, Kind, Map, Object, Time, json};
use setpoint_kinds::Claim;
use setpoint_store::{Collection, Commit, Draft, Ended, Expect, LoadError, Outcome, Revision, Scope, Store};

use super::WriteOptions;
use crate::error::ApiError;
use crate::registry::{Form, JsonCodec, Registry, Served};
use crate::server::Shared;

const PORTS_RECORD: &str = "servicenodeports";

pub(crate) struct Claims {
    addresses: Collection,
    ranges: Collection,
    port_range: RangeInclusive<u16>,
}

impl Claims {
    pub(crate) fn load(store: &Store, registry: &Registry, port_range: RangeInclusive<u16>) -> Result<Self, LoadError> {
        let codec = JsonCodec::of_type::<RangeAllocation>().persisted_as(Form::for_writing(store, Some("")));
        Ok(Self {
            addresses: registry.of::<IPAddress>().collection().clone(),
            ranges: store.collection("/registry/ranges/", Arc::new(codec))?,
            port_range,
        })
    }

    /// A bitmap covers one range. If the range has been changed, this draws it anew from the Services.
    pub(crate) async fn follow_port_range(&self, store: &Store, services: &Served) -> Result<(), ApiError> {
        let Some(record) = self.ranges.get("", PORTS_RECORD) else { return Ok(()) };
        let (held, mut bits) = (PortBits::read(&record).map(|it| it.range), PortBits::empty(self.port_range.clone()));
        if let Some(held) = held.as_ref().filter(|held| store.is_shared() && **held != self.port_range) {
            tracing::warn!("other servers have given node ports from {}-{}", held.start(), held.end());
            // They may still be running.
            bits = bits.covering(held);
        }
        if held.as_ref() == Some(&bits.range) {
            return Ok(());
        }
        for service in services.collection().snapshot().iter() {
            let claims = services.stored().claims(&*services.decode(service.json())?);
            ports(&claims).into_iter().for_each(|port| bits.set(port, true));
        }
        let commit =
            Commit::new().put(&self.ranges, "", PORTS_RECORD, Expect::At(record.revision()), bits.draft()?, None);
        match store.commit(commit).await {
            Outcome::Committed { .. } => Ok(()),
            Outcome::Conflict { .. } => Box::pin(self.follow_port_range(store, services)).await,
            Outcome::Failed(failure) | Outcome::Unknown(failure) => Err(failure.into()),
        }
    }

    /// Puts back each record that is deleted while its Service still has the address. Ends when the store closes.
    pub(crate) async fn guard_addresses(server: Weak<Shared>, mut seen: Revision) -> Option<()> {
        let (records, mut changes) = (server.upgrade()?.claims.addresses.clone(), Vec::new());
        loop {
            let outcome = match records.watch(seen, Scope::default()) {
                Ok(mut watch) => watch.next(&mut changes, 256).await,
                Err(_) => Ok(()),
            };
            let server = server.upgrade().filter(|_| outcome != Err(Ended::Closed))?;
            // With no change in hand, the store has forgotten them.
            seen = changes.last().map_or_else(|| server.store.revision(), |last| last.revision);
            for gone in changes.drain(..).filter_map(|change| change.before.filter(|_| change.after.is_none())) {
                if let Err(error) = server.claims.restore(&server, &gone).await {
                    tracing::warn!(%error, address = gone.name(), "cannot put back the record of an address");
                }
            }
        }
    }

    async fn restore(&self, server: &Shared, gone: &setpoint_store::Object) -> Result<(), ApiError> {
        let parent = json::from_slice::<IPAddress>(gone.json()).map_err(ApiError::internal)?.spec.parent_ref;
        let (Some(parent), Ok(address)) = (parent, gone.name().parse()) else { return Ok(()) };
        let services = server.registry.of::<Service>();
        while let Some(stored) = services.collection().get(&parent.namespace, &parent.name) {
            let service = services.decode(stored.json())?;
            let claim = Claim::Address(address);
            if self.is_taken(claim) || !services.stored().claims(&*service).contains(&claim) {
                break;
            }
            let commit = Commit::new()
                .put(
                    &self.addresses,
                    "",
                    gone.name(),
                    Expect::Absent,
                    address_record(address, service.metadata())?,
                    None,
                )
                .check(services.collection(), &parent.namespace, &parent.name, Expect::At(stored.revision()));
            if let Outcome::Failed(failure) | Outcome::Unknown(failure) = server.store.commit(commit).await {
                return Err(failure.into());
            }
        }
        Ok(())
    }

    pub(super) fn is_taken(&self, claim: Claim) -> bool {
        match claim {
            Claim::Address(address) => self.addresses.get("", &address.to_string()).is_some(),
            Claim::NodePort(port) => self.port_bits().0.get(port),
        }
    }

    /// Adds to `commit` what takes `holder` from the claims `held` to `wanted`. `None` if one has just been taken.
    pub(super) fn transfer(
        &self,
        mut commit: Commit,
        holder: &dyn Object,
        held: &[Claim],
        wanted: &[Claim],
    ) -> Result<Option<Commit>, ApiError> {
        for address in addresses(wanted).difference(&addresses(held)) {
            let record = address_record(*address, holder.metadata())?;
            commit = commit.put(&self.addresses, "", &address.to_string(), Expect::Absent, record, None);
        }
        for address in addresses(held).difference(&addresses(wanted)) {
            if let Some(record) = self.addresses.get("", &address.to_string()) {
                commit = commit.delete(&self.addresses, "", record.name(), Expect::At(record.revision()));
            }
        }
        let (held, wanted) = (ports(held), ports(wanted));
        if held == wanted {
            return Ok(Some(commit));
        }
        let (mut bits, expect) = self.port_bits();
        if wanted.difference(&held).any(|&port| bits.get(port)) {
            return Ok(None);
        }
        held.symmetric_difference(&wanted).for_each(|port| bits.set(*port, wanted.contains(port)));
        Ok(Some(commit.put(&self.ranges, "", PORTS_RECORD, expect, bits.draft()?, None)))
    }

    fn port_bits(&self) -> (PortBits, Expect) {
        let record = self.ranges.get("", PORTS_RECORD);
        let bits = record.as_deref().and_then(PortBits::read).map(|bits| bits.covering(&self.port_range));
        (bits.unwrap_or_else(|| PortBits::empty(self.port_range.clone())), Expect::unchanged(record.as_deref()))
    }
}

fn addresses(claims: &[Claim]) -> BTreeSet<IpAddr> {
    claims.iter().filter_map(|claim| if let Claim::Address(address) = claim { Some(*address) } else { None }).collect()
}

fn ports(claims: &[Claim]) -> BTreeSet<u16> {
    claims.iter().filter_map(|claim| if let Claim::NodePort(port) = claim { Some(*port) } else { None }).collect()
}

fn address_record(address: IpAddr, service: &ObjectMeta) -> Result<Draft, ApiError> {
    let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
    let labels = Map::from([
        ("ipaddress.kubernetes.io/ip-family".into(), family.into()),
        ("ipaddress.kubernetes.io/managed-by".into(), "ipallocator.k8s.io".into()),
    ]);
    let (namespace, name) = (service.namespace.clone(), service.name.clone());
    let parent = ParentReference { group: String::new(), resource: "services".into(), namespace, name };
    let mut record = IPAddress {
        metadata: ObjectMeta { labels, ..new_metadata(&address.to_string()) },
        spec: IPAddressSpec { parent_ref: Some(Box::new(parent)) },
        ..IPAddress::default()
    };
    WriteOptions::internal().credit(&mut record)?;
    record.type_meta = TypeMeta::new(IPAddress::RESOURCE.api_version, IPAddress::RESOURCE.kind);
    draft(&record)
}

fn new_metadata(name: &str) -> ObjectMeta {
    ObjectMeta { uid: uuid::Uuid::new_v4().to_string(), creation_timestamp: Time::now(), ..ObjectMeta::named("", name) }
}

fn draft<T: Object + Default>(record: &T) -> Result<Draft, ApiError> {
    JsonCodec::of_type::<T>().draft(record).map_err(ApiError::internal)
}

/// One big-endian number, whose lowest bit is the range's first port.
struct PortBits {
    range: RangeInclusive<u16>,
    bytes: Vec<u8>,
}

impl PortBits {
    fn empty(range: RangeInclusive<u16>) -> Self {
        Self { range, bytes: Vec::new() }
    }

    fn read(record: &setpoint_store::Object) -> Option<Self> {
        let record: RangeAllocation = json::from_slice(record.json()).ok()?;
        let (first, last) = record.range.split_once('-')?;
        Some(Self { range: first.parse().ok()?..=last.parse().ok()?, bytes: record.data.unwrap_or_default().0 })
    }

    /// The same ports, in a range that also holds `other`.
    fn covering(self, other: &RangeInclusive<u16>) -> Self {
        let mut wider = Self::empty(*self.range.start().min(other.start())..=*self.range.end().max(other.end()));
        if wider.range == self.range {
            return self;
        }
        self.range.clone().filter(|port| self.get(*port)).for_each(|port| wider.set(port, true));
        wider
    }

    fn draft(self) -> Result<Draft, ApiError> {
        draft(&RangeAllocation {
            type_meta: TypeMeta::new("v1", "RangeAllocation"),
            metadata: new_metadata(PORTS_RECORD),
            range: format!("{}-{}", self.range.start(), self.range.end()),
            data: Some(ByteString(self.bytes.into_iter().skip_while(|&byte| byte == 0).collect())),
        })
    }

    fn get(&self, port: u16) -> bool {
        self.place(port)
            .is_some_and(|(byte, mask)| self.bytes.iter().nth_back(byte).is_some_and(|bits| bits & mask != 0))
    }

    /// A port outside the range, held from before the range changed, has no bit and cannot be given again.
    fn set(&mut self, port: u16, taken: bool) {
        let Some((byte, mask)) = self.place(port) else { return };
        let missing = (byte + 1).saturating_sub(self.bytes.len());
        self.bytes.splice(..0, std::iter::repeat_n(0, missing));
        if let Some(bits) = self.bytes.iter_mut().nth_back(byte) {
            *bits = if taken { *bits | mask } else { *bits & !mask };
        }
    }

    /// Which byte from the end, and which bit of it.
    fn place(&self, port: u16) -> Option<(usize, u8)> {
        let offset = self.range.contains(&port).then(|| usize::from(port - self.range.start()))?;
        Some((offset / 8, 1 << (offset % 8)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_first_port_is_the_lowest_bit() {
        let mut bits = PortBits::empty(30000..=32767);
        [30000, 30009].into_iter().for_each(|port| bits.set(port, true));
        assert_eq!(bits.bytes, [0b10, 0b1]);
    }

    #[test]
    fn a_wider_bitmap_keeps_the_ports() {
        let mut bits = PortBits::empty(100..=130);
        bits.set(109, true);
        let bits = bits.covering(&(50..=60));
        assert_eq!((Vec::from_iter((0..200).filter(|&port| bits.get(port))), bits.range), (vec![109], 50..=130));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_bitmap_acts_as_a_set(changes in prop::collection::vec((90u16..140, any::<bool>()), 0..60)) {
            let (mut bits, mut model) = (PortBits::empty(100..=130), BTreeSet::new());
            for (port, taken) in changes {
                bits.set(port, taken);
                _ = if taken && bits.range.contains(&port) { model.insert(port) } else { model.remove(&port) };
            }
            prop_assert_eq!(BTreeSet::from_iter((0..200).filter(|&port| bits.get(port))), model);
        }
    }
}
