//! The records of the cluster's domain, after version 1.1.0 of Kubernetes' DNS specification.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hickory_proto::rr::rdata::{NS, PTR, SOA, SRV, TXT};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use setpoint_api::core::v1::Service;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::ip::parse_ip;

use super::directory::Directory;

/// In seconds, for records and for their absence.
const TTL: u32 = 5;
const SPECIFICATION: &str = "1.1.0";

pub(super) struct Zone {
    domain: Name,
    /// This server's own address.
    address: IpAddr,
}

#[derive(Debug, PartialEq)]
pub(super) enum Found {
    /// The name is for other servers.
    Elsewhere,
    /// Neither the name nor any below it exists.
    Nothing,
    Alias(Name),
    /// The name exists, though perhaps with no record of the type that was asked for.
    Records(Records),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Records {
    pub(super) answers: Vec<RData>,
    /// The addresses of the hosts that the answers name.
    pub(super) additionals: Vec<Record>,
}

/// A Service's own address, or one of its ready endpoints.
struct Host<'a> {
    /// Its label below the Service's name, which only an endpoint has.
    label: Option<String>,
    address: IpAddr,
    ports: Vec<Port<'a>>,
}

#[derive(Clone, Copy)]
struct Port<'a> {
    name: &'a str,
    protocol: &'a str,
    number: i32,
}

impl Zone {
    pub(super) fn new(domain: Name, address: IpAddr) -> Self {
        Self { domain, address }
    }

    /// Whether the answer for `name` depends on the cluster.
    pub(super) fn may_have(&self, name: &Name) -> bool {
        self.domain.zone_of(name) || reversed(name).is_some()
    }

    /// What goes with an empty answer for `name`, so that it can be cached.
    pub(super) fn authority(&self, name: &Name) -> Option<Record> {
        self.domain.zone_of(name).then(|| record(self.domain.clone(), self.start_of_authority()))
    }

    pub(super) fn find(&self, directory: &impl Directory, name: &Name, type_: RecordType) -> Found {
        let mut found = if self.domain.zone_of(name) {
            let depth = name.iter().len().saturating_sub(self.domain.iter().len());
            let labels = name.iter().take(depth).map(|label| String::from_utf8_lossy(label).to_ascii_lowercase());
            let labels = Vec::from_iter(labels);
            self.inside(directory, &Vec::from_iter(labels.iter().map(String::as_str)), type_).unwrap_or(Found::Nothing)
        } else {
            reversed(name).and_then(|address| self.pointers(directory, address)).unwrap_or(Found::Elsewhere)
        };
        if let Found::Records(records) = &mut found {
            records.answers.retain(|data| type_ == RecordType::ANY || data.record_type() == type_);
        }
        found
    }

    fn inside(&self, directory: &impl Directory, labels: &[&str], type_: RecordType) -> Option<Found> {
        match *labels {
            [] => Some(just([self.start_of_authority(), RData::NS(NS(self.below(&["ns", "dns"])))])),
            ["dns-version"] => Some(just([RData::TXT(TXT::try_from(SPECIFICATION.to_owned()).ok()?)])),
            ["ns", "dns"] => Some(just([address_data(self.address)])),
            ["dns" | "svc" | "pod"] | [_, "pod"] => Some(just([])),
            [address, _, "pod"] => Some(just([address_data(undashed(address)?)])),
            [namespace, "svc"] => {
                (namespace == "kube-system" || directory.has_services_in(namespace)).then(|| just([]))
            }
            [ref below @ .., name, namespace, "svc"] => match directory.service(namespace, name) {
                Some(service) => self.in_service(directory, &service, below, type_),
                // Charts give this name to programs that need the address of a resolver.
                None if labels == ["kube-dns", "kube-system", "svc"] => Some(just([address_data(self.address)])),
                None => None,
            },
            _ => None,
        }
    }

    fn in_service(
        &self,
        directory: &impl Directory,
        service: &Service,
        below: &[&str],
        type_: RecordType,
    ) -> Option<Found> {
        if service.spec.type_ == "ExternalName" {
            let target = &service.spec.external_name;
            let found = match target.parse() {
                Ok(address) => just([address_data(address)]),
                Err(_) => Found::Alias(absolute(target)?),
            };
            return below.is_empty().then_some(found);
        }
        let endpoint = below.last().copied().filter(|label| below.len() == 1 && !label.starts_with('_'));
        let of_endpoints = endpoint.is_some() || is_headless(service);
        let slices = if of_endpoints { directory.slices_of(service) } else { Vec::new() };
        let mut hosts: Vec<_> =
            if of_endpoints { slices.iter().flat_map(|slice| endpoints(slice)).collect() } else { own(service) };
        hosts.retain(|host| endpoint.is_none() || host.label.as_deref() == endpoint);

        if below.is_empty() || endpoint.is_some() {
            let addresses = BTreeSet::from_iter(hosts.iter().map(|host| host.address));
            return (!hosts.is_empty()).then(|| match type_ {
                RecordType::SRV => self.locations(service, &hosts),
                _ => just(addresses.into_iter().map(address_data)),
            });
        }
        let (name, protocol) = match *below {
            [protocol] => (None, protocol.strip_prefix('_')?),
            [name, protocol] => {
                (Some(name.strip_prefix('_').filter(|it| !it.is_empty())?), protocol.strip_prefix('_')?)
            }
            _ => return None,
        };
        hosts.retain_mut(|host| {
            host.ports.retain(|port| port.protocol.eq_ignore_ascii_case(protocol));
            host.ports.retain(|port| name.is_none_or(|name| port.name == name));
            !host.ports.is_empty()
        });
        let wanted = name.is_some() && matches!(type_, RecordType::SRV | RecordType::ANY);
        (!hosts.is_empty()).then(|| if wanted { self.locations(service, &hosts) } else { just([]) })
    }

    /// An SRV record for each port of each host.
    fn locations(&self, service: &Service, hosts: &[Host]) -> Found {
        let ports = hosts.iter().flat_map(|host| host.ports.iter().map(|port| (host.label.as_deref(), port.number)));
        let ports = BTreeSet::from_iter(ports.filter_map(|(label, number)| Some((label, u16::try_from(number).ok()?))));
        let weight = (100 / ports.len().max(1)).max(1) as u16;
        let location = |(label, port)| RData::SRV(SRV::new(0, weight, port, self.name_of(service, label)));
        let addresses = hosts.iter().filter(|host| !host.ports.is_empty());
        let addresses = BTreeSet::from_iter(addresses.map(|host| (host.label.as_deref(), host.address)));
        let additional = |(label, address)| record(self.name_of(service, label), address_data(address));
        Found::Records(Records {
            answers: ports.into_iter().map(location).collect(),
            additionals: addresses.into_iter().map(additional).collect(),
        })
    }

    fn pointers(&self, directory: &impl Directory, address: IpAddr) -> Option<Found> {
        let mut names = BTreeSet::new();
        for service in directory.services_at(address) {
            let slices = directory.slices_of(&service);
            let hosts = slices.iter().flat_map(|slice| endpoints(slice)).chain(own(&service));
            let hosts = hosts.filter(|host| host.address == address);
            names.extend(hosts.map(|host| self.name_of(&service, host.label.as_deref())));
        }
        // Tools such as nslookup begin by asking for their server's name.
        names.extend((address == self.address).then(|| self.below(&["ns", "dns"])));
        (!names.is_empty()).then(|| just(names.into_iter().map(|name| RData::PTR(PTR(name)))))
    }

    fn name_of(&self, service: &Service, host: Option<&str>) -> Name {
        let labels = [service.metadata.name.as_str(), &service.metadata.namespace, "svc"];
        self.below(&Vec::from_iter(host.into_iter().chain(labels)))
    }

    /// A name that would be too long comes out as the root, which in a record means "nowhere".
    fn below(&self, labels: &[&str]) -> Name {
        let labels = labels.iter().map(|label| label.as_bytes()).chain(self.domain.iter());
        Name::from_labels(labels).unwrap_or_else(|_| Name::root())
    }

    fn start_of_authority(&self) -> RData {
        RData::SOA(SOA::new(self.below(&["ns", "dns"]), self.below(&["hostmaster"]), 1, 7200, 1800, 86_400, TTL))
    }
}

pub(super) fn record(name: Name, data: RData) -> Record {
    Record::from_rdata(name, TTL, data)
}

/// Reads a name as complete, with or without its last dot.
pub(super) fn absolute(text: &str) -> Option<Name> {
    Name::from_labels(text.strip_suffix('.').unwrap_or(text).split('.').map(str::as_bytes)).ok()
}

fn just(answers: impl IntoIterator<Item = RData>) -> Found {
    Found::Records(Records { answers: answers.into_iter().collect(), additionals: Vec::new() })
}

fn address_data(address: IpAddr) -> RData {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

/// The address that a name under `in-addr.arpa` or `ip6.arpa` stands for.
fn reversed(name: &Name) -> Option<IpAddr> {
    name.parse_arpa_name().ok().filter(|it| it.prefix_len() == it.max_prefix_len()).map(|it| it.addr())
}

fn undashed(label: &str) -> Option<IpAddr> {
    label.replace('-', ".").parse().or_else(|_| label.replace('-', ":").parse()).ok()
}

fn is_headless(service: &Service) -> bool {
    service.spec.cluster_ip == "None"
}

fn own(service: &Service) -> Vec<Host<'_>> {
    let ports = service.spec.ports.iter().map(|it| Port { name: &it.name, protocol: &it.protocol, number: it.port });
    let addresses = service.spec.cluster_ips.iter().filter_map(|text| parse_ip(text));
    addresses.map(|address| Host { label: None, address, ports: ports.clone().collect() }).collect()
}

/// With `publishNotReadyAddresses`, the slice itself calls every endpoint ready.
fn endpoints(slice: &EndpointSlice) -> impl Iterator<Item = Host<'_>> {
    let ports = Vec::from_iter(slice.ports.iter().flatten().filter_map(|port| {
        let (name, protocol) = (port.name.as_deref().unwrap_or_default(), port.protocol.as_deref().unwrap_or("TCP"));
        Some(Port { name, protocol, number: port.port? })
    }));
    let ready = slice.endpoints.iter().flatten().filter(|endpoint| endpoint.conditions.ready != Some(false));
    let addresses = ready.flat_map(|endpoint| endpoint.addresses.iter().flatten().map(move |text| (endpoint, text)));
    addresses.filter_map(move |(endpoint, text)| {
        let address = parse_ip(text)?;
        let label = endpoint.hostname.clone().unwrap_or_else(|| address.to_string().replace(['.', ':'], "-"));
        Some(Host { label: Some(label), address, ports: ports.clone() })
    })
}
