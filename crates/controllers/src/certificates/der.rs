//! Writing the few DER values that a certificate has.

use setpoint_api::Time;

pub(super) const TRUE: &[u8] = &[0x01, 1, 0xff];
pub(super) const NULL: &[u8] = &[0x05, 0];
pub(super) const INTEGER: u8 = 0x02;
pub(super) const OCTETS: u8 = 0x04;

pub(super) fn value(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    let length = &length[content.len().leading_zeros() as usize / 8..];
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | length.len() as u8], length, content].concat(),
    }
}

pub(super) fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    value(0x30, &parts.concat())
}

/// The last `unused` bits of `bytes` are not part of it.
pub(super) fn bits(bytes: &[u8], unused: u8) -> Vec<u8> {
    value(0x03, &[&[unused], bytes].concat())
}

pub(super) fn object_id(arcs: &[u32]) -> Vec<u8> {
    let (head, tail) = arcs.split_at(arcs.len().min(2));
    let mut content = Vec::new();
    for arc in [head.iter().fold(0, |sum, arc| sum * 40 + arc)].iter().chain(tail) {
        let higher = (1..5).rev().map(|place| arc >> (7 * place)).filter(|digits| *digits > 0);
        content.extend(higher.map(|digits| digits as u8 | 0x80).chain([*arc as u8 & 0x7f]));
    }
    value(0x06, &content)
}

/// RFC 5280 wants two digits for the years 1950 to 2049, and four for others.
pub(super) fn time(time: Time) -> Vec<u8> {
    let text = time.to_string().replace(['-', ':', 'T'], "");
    match text.get(2..).filter(|_| ("1950".."2050").contains(&text.as_str())) {
        Some(short) => value(0x17, short.as_bytes()),
        None => value(0x18, text.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use x509_parser::asn1_rs::{Any, Oid};
    use x509_parser::prelude::FromDer;
    use x509_parser::time::ASN1Time;

    use super::*;

    #[test]
    fn values_read_back() {
        for length in [0, 1, 127, 128, 255, 256, 65_535, 65_536] {
            let der = value(OCTETS, &vec![7; length]);
            let (rest, read) = Any::from_der(&der).unwrap();
            assert_eq!((rest.len(), read.data.len()), (0, length));
        }
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let arc = random.u32(..) >> random.u32(..32);
            let der = object_id(&[1, 3, arc, 0]);
            assert_eq!(Oid::from_der(&der).unwrap().1.to_id_string(), format!("1.3.{arc}.0"));
            let seconds = random.i64(0..5_000_000_000);
            assert_eq!(ASN1Time::from_der(&time(Time::from_unix(seconds).unwrap())).unwrap().1.timestamp(), seconds);
        }
    }
}
