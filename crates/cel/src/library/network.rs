//! IP addresses and CIDR blocks.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use crate::Value::{self, Bool, Int};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], _: &mut Meter) -> Outcome<Value<'a>> {
    let Some((first, rest)) = arguments.split_first() else { return Err(EvalError::NoOverload) };
    Ok(match (name, first.as_str(), first.as_opaque(), rest) {
        ("isIP", Some(_), ..) => Bool(address(first).is_ok()),
        ("isCIDR", Some(_), ..) => Bool(block(first).is_ok()),
        ("ip", Some(_), ..) => Opaque::Ip(address(first)?).into(),
        ("cidr", Some(_), ..) => Opaque::Cidr(block(first)?).into(),
        ("ip.isCanonical", Some(text), ..) => Bool(address(first)?.to_string() == text),
        ("family", _, Some(Opaque::Ip(address)), _) => Int(if address.is_ipv4() { 4 } else { 6 }),
        (_, _, Some(Opaque::Ip(address)), []) => Bool(is_of_class(name, *address).ok_or(EvalError::NoOverload)?),
        ("ip", _, Some(Opaque::Cidr(network)), _) => Opaque::Ip(network.addr()).into(),
        ("masked", _, Some(Opaque::Cidr(network)), _) => Opaque::Cidr(network.trunc()).into(),
        ("prefixLength", _, Some(Opaque::Cidr(network)), _) => Int(network.prefix_len().into()),
        ("containsIP", _, Some(Opaque::Cidr(network)), [other]) => Bool(network.contains(&address(other)?)),
        ("containsCIDR", _, Some(Opaque::Cidr(network)), [other]) => Bool(network.contains(&block(other)?)),
        _ => return Err(EvalError::NoOverload),
    })
}

fn is_of_class(class: &str, address: IpAddr) -> Option<bool> {
    let (link_unicast, link_multicast) = match address {
        IpAddr::V4(address) => (address.is_link_local(), matches!(address.octets(), [224, 0, 0, _])),
        IpAddr::V6(address) => (address.is_unicast_link_local(), address.segments()[0] & 0xff0f == 0xff02),
    };
    let special = address.is_unspecified() || address.is_loopback() || address.is_multicast() || link_unicast;
    Some(match class {
        "isUnspecified" => address.is_unspecified(),
        "isLoopback" => address.is_loopback(),
        "isLinkLocalUnicast" => link_unicast,
        "isLinkLocalMulticast" => link_multicast,
        "isGlobalUnicast" => !special && address != Ipv4Addr::BROADCAST,
        _ => return None,
    })
}

/// Zones, leading zeros and IPv4 addresses written as IPv6 are all refused.
fn parse_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn address(value: &Value<'_>) -> Outcome<IpAddr> {
    match (value.as_str(), value.as_opaque()) {
        (Some(text), _) => parse_address(text).ok_or_else(|| EvalError::about("not an IP address", text)),
        (_, Some(Opaque::Ip(address))) => Ok(*address),
        _ => Err(EvalError::NoOverload),
    }
}

fn block(value: &Value<'_>) -> Outcome<IpNet> {
    let parse = |text: &str| {
        let (address, bits) = text.split_once('/')?;
        IpNet::new(parse_address(address)?, bits.parse().ok().filter(|read: &u8| read.to_string() == bits)?).ok()
    };
    match (value.as_str(), value.as_opaque()) {
        (Some(text), _) => parse(text).ok_or_else(|| EvalError::about("not a CIDR block", text)),
        (_, Some(Opaque::Cidr(network))) => Ok(*network),
        _ => Err(EvalError::NoOverload),
    }
}
