//! Addresses and ranges, in each spelling that the API stores.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// Reads an address as the API's older fields do: leading zeros are padding, and `::ffff:1.2.3.4` is IPv4.
pub fn parse_ip(text: &str) -> Option<IpAddr> {
    parse_padded(text).map(|address| address.to_canonical())
}

/// Reads a range as leniently as [`parse_ip`]. The bits after the prefix are kept.
pub fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let (written, length) = (parse_padded(address)?, parse_decimal(length)?);
    match (written, written.to_canonical(), length.checked_sub(96)) {
        (IpAddr::V6(_), mapped @ IpAddr::V4(_), Some(length)) => IpNet::new(mapped, length).ok(),
        _ => IpNet::new(written, length).ok(),
    }
}

fn parse_padded(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| {
        // The standard parser refuses padding, so take it off each number first.
        let pieces = text.split_inclusive([':', '.']).map(|piece| {
            let digits = piece.trim_end_matches([':', '.']).len();
            let zeros = piece.bytes().take_while(|byte| *byte == b'0').count();
            &piece[zeros.min(digits.saturating_sub(1))..]
        });
        let plain: String = pieces.collect();
        plain.parse::<Ipv4Addr>().map(IpAddr::V4).or_else(|_| plain.parse::<Ipv6Addr>().map(IpAddr::V6)).ok()
    })
}

fn parse_decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_padded_or_mapped() {
        for (text, meant) in [
            ("10.0.0.1", Some("10.0.0.1")),
            ("010.000.0.00019", Some("10.0.0.19")),
            ("::ffff:1.02.3.4", Some("1.2.3.4")),
            ("2001:DB8:00000::1", Some("2001:db8::1")),
            ("1.2.3", None),
            ("1..2.3", None),
            ("1.2.3.256", None),
            (" 1.2.3.4", None),
            ("fe80::1%eth0", None),
            ("0é", None),
            ("", None),
        ] {
            assert_eq!(parse_ip(text).map(|address| address.to_string()).as_deref(), meant, "{text}");
        }
    }

    #[test]
    fn a_range_needs_a_length_that_fits_its_family() {
        for (text, meant) in [
            ("10.0.0.1/024", Some("10.0.0.1/24")),
            ("::ffff:1.2.3.0/120", Some("1.2.3.0/24")),
            ("2001:db8::/64", Some("2001:db8::/64")),
            ("10.0.0.0/33", None),
            ("10.0.0.0/+8", None),
            ("10.0.0.0", None),
        ] {
            assert_eq!(parse_cidr(text).map(|range| range.to_string()).as_deref(), meant, "{text}");
        }
    }

    #[test]
    fn any_padding_of_an_address_means_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let address = Ipv4Addr::from_bits(random.u32(..));
            let padded = address.octets().map(|octet| format!("{octet:0width$}", width = random.usize(..6))).join(".");
            assert_eq!(parse_ip(&padded), Some(address.into()), "{padded}");
        }
    }
}
