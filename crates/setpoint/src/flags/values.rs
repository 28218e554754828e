//! Flag values, spelled as Kubernetes' Go programs take them.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;
use setpoint_api::names;

const NANOSECONDS_IN: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

pub(super) fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("use true or false"),
    }
}

/// Numbers with units, such as `1h30m` or `1.5s`, that add up to more than nothing and fit Go's 292 years.
pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    const FORM: &str = "use a positive number with a unit (ns, us, ms, s, m, h), such as 40s or 1h30m";
    let in_number = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut rest, mut total) = (text.strip_prefix('+').unwrap_or(text), 0_u128);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !in_number(letter)).ok_or(FORM)?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let (_, unit) = NANOSECONDS_IN.iter().find(|(name, _)| *name == unit).ok_or(FORM)?;
        total = total.saturating_add(scale(number, *unit).ok_or(FORM)?);
        rest = after;
    }
    match i64::try_from(total) {
        Ok(0) => Err(FORM),
        Ok(nanoseconds) => Ok(Duration::from_nanos(nanoseconds.unsigned_abs())),
        Err(_) => Err("the longest duration is 2562047h"),
    }
}

/// The same, for a flag whose zero turns something off.
pub(super) fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    if matches!(text, "0" | "0s" | "0m" | "0h") { Ok(Duration::ZERO) } else { duration(text) }
}

/// A decimal number, made of digits and points alone, times `unit`.
fn scale(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let value = |digit: u8| u128::from(digit - b'0');
    let whole = whole.bytes().fold(0_u128, |sum, digit| sum.saturating_mul(10).saturating_add(value(digit)));
    let fraction = fraction.bytes().rev().fold(0, |sum, digit| (sum + value(digit) * unit) / 10);
    Some(whole.saturating_mul(unit).saturating_add(fraction))
}

/// `FIRST-LAST`, `FIRST+MORE` or one port.
pub(super) fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let port = |text: &str| text.trim().parse::<u16>().ok();
    let bounds = match (text.split_once('-'), text.split_once('+')) {
        (Some((first, last)), _) => port(first).zip(port(last)),
        (_, Some((first, more))) => port(first).and_then(|first| Some((first, first.checked_add(port(more)?)?))),
        _ => port(text).zip(port(text)),
    };
    match bounds {
        Some((first, last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err("use two ports from 1 to 65535, the lower first, such as 30000-32767"),
    }
}

/// One address range, or one for each IP family.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ranges(pub(crate) Vec<IpNet>);

pub(super) fn ranges(text: &str) -> Result<Ranges, &'static str> {
    let ranges = text.split(',').map(|range| range.trim().parse().map(|range: IpNet| range.trunc()));
    let ranges: Vec<_> = ranges.collect::<Result<_, _>>().or(Err("use a range such as 10.96.0.0/16"))?;
    match ranges[..] {
        [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => Ok(Ranges(ranges)),
        _ => Err("give one range, or one for IPv4 and one for IPv6"),
    }
}

pub(super) fn service_ranges(text: &str) -> Result<Ranges, &'static str> {
    let has_room = |range: &IpNet| range.max_prefix_len() - range.prefix_len() >= 3;
    Some(ranges(text)?).filter(|ranges| ranges.0.iter().all(has_room)).ok_or("a range needs at least 8 addresses")
}

/// An address or a DNS name, which may start with a wildcard.
pub(super) fn host(text: &str) -> Result<String, &'static str> {
    let host = text.trim().trim_end_matches('.').to_ascii_lowercase();
    if host.parse::<IpAddr>().is_ok() || names::dns_subdomain(host.strip_prefix("*.").unwrap_or(&host)).is_ok() {
        return Ok(host);
    }
    Err("use an IP address or a DNS name, with no scheme or port")
}

/// `http://HOST:PORT`, as `HOST:PORT`.
pub(super) fn plain_url(text: &str) -> Result<String, &'static str> {
    let url = text.trim().parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("http") && url.path() == "/");
    let address = url.and_then(|url| Some(format!("{}:{}", url.host()?, url.port_u16()?)));
    address.ok_or("use one http://HOST:PORT, since the stand-in for etcd has no peers, TLS or Unix sockets")
}

pub(super) fn object_name(text: &str) -> Result<String, names::NameError> {
    names::dns_subdomain(text).map(|()| text.into())
}

pub(super) fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite()).ok_or("use a number of requests per second")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases =
            [("40s", 40_000), ("1h30m", 5_400_000), ("1.5s", 1500), (".5m", 30_000), ("+2.ms", 2), ("3000µs", 3)];
        for (text, milliseconds) in cases {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "0", "0s", "10", "s", ".s", "-1s", "1d", "1.2.3s", "1s ", "2562048h", "1e3s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn port_ranges_have_three_forms() {
        for (text, range) in [("30000-32767", 30000..=32767), ("30000+10", 30000..=30010), ("80", 80..=80)] {
            assert_eq!(port_range(text), Ok(range));
        }
        for text in ["", "2-1", "0-5", "65535+1", "1-65536", "1-2-3"] {
            assert!(port_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn service_ranges_are_one_for_each_family() {
        let both = service_ranges("fd00::/108, 10.1.2.3/16").unwrap();
        assert_eq!(both.0, ["fd00::/108".parse::<IpNet>().unwrap(), "10.1.0.0/16".parse().unwrap()]);
        for text in ["", "10.0.0.0", "10.0.0.0/30", "10.0.0.0/16,10.1.0.0/16"] {
            assert!(service_ranges(text).is_err(), "{text}");
        }
    }

    #[test]
    fn hosts_are_addresses_or_names() {
        assert_eq!(host("API.Example.").as_deref(), Ok("api.example"));
        assert!(host("*.example").is_ok() && host("::1").is_ok());
        for text in ["", "https://api.example", "api.example:6443", "a.*.example", "bücher.example"] {
            assert!(host(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_plain_url_has_a_host_and_a_port() {
        for (text, address) in [("http://127.0.0.1:2379", "127.0.0.1:2379"), ("http://[::1]:1/", "[::1]:1")] {
            assert_eq!(plain_url(text).as_deref(), Ok(address));
        }
        for text in
            ["", "localhost:2379", "https://localhost:2379", "http://localhost", "http://a:1,http://b:2", "unix://a:1"]
        {
            assert!(plain_url(text).is_err(), "{text}");
        }
    }

    fn seeded() -> ProptestConfig {
        ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_duration_is_a_sum(hours in 0..100_000_u64, seconds in 1..1000_u64, nanos in 0..1_000_000_000_u32) {
            let text = format!("{hours}h{seconds}.{nanos:09}s");
            prop_assert_eq!(duration(&text), Ok(Duration::new(hours * 3600 + seconds, nanos)));
        }

        #[test]
        fn whatever_is_accepted_is_in_range(text in "([0-9]{0,45}[.+-]?[0-9]{0,45}[hmsµ]{0,2}){1,3}") {
            prop_assert!(duration(&text).ok().is_none_or(|parsed| (1..=i64::MAX as u128).contains(&parsed.as_nanos())));
            prop_assert!(port_range(&text).ok().is_none_or(|range| !range.is_empty() && !range.contains(&0)));
        }
    }
}
