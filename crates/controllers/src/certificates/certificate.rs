//! Writing and signing an X.509 certificate.
//!
//! A subject's organizations are the user's groups, and rcgen cannot write more than one. So the DER is put together
//! here, with the request's subject and key copied in as they are.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::rand::{SecureRandom, SystemRandom};
use rustls::SignatureScheme;
use rustls::sign::CertifiedKey;
use setpoint_api::Time;
use x509_parser::extensions::ParsedExtension;

use super::der::{self, INTEGER, NULL, OCTETS, TRUE, bits, object_id, sequence};
use super::request::Request;

/// A certificate is valid from this long before it is issued, for those whose clocks are behind.
const BACKDATING: i64 = 300;
/// Only from this lifetime on is the backdating a part of it.
const LONG: Duration = Duration::from_hours(8);

/// In the order of their bits.
const KEY_USAGES: [&str; 9] = [
    "digital signature",
    "content commitment",
    "key encipherment",
    "data encipherment",
    "key agreement",
    "cert sign",
    "crl sign",
    "encipher only",
    "decipher only",
];
const PURPOSES: [(&[&str], &[u32]); 12] = [
    (&["any"], &[2, 5, 29, 37, 0]),
    (&["server auth"], &[1, 3, 6, 1, 5, 5, 7, 3, 1]),
    (&["client auth"], &[1, 3, 6, 1, 5, 5, 7, 3, 2]),
    (&["code signing"], &[1, 3, 6, 1, 5, 5, 7, 3, 3]),
    (&["email protection", "s/mime"], &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    (&["ipsec end system"], &[1, 3, 6, 1, 5, 5, 7, 3, 5]),
    (&["ipsec tunnel"], &[1, 3, 6, 1, 5, 5, 7, 3, 6]),
    (&["ipsec user"], &[1, 3, 6, 1, 5, 5, 7, 3, 7]),
    (&["timestamping"], &[1, 3, 6, 1, 5, 5, 7, 3, 8]),
    (&["ocsp signing"], &[1, 3, 6, 1, 5, 5, 7, 3, 9]),
    (&["microsoft sgc"], &[1, 3, 6, 1, 4, 1, 311, 10, 3, 3]),
    (&["netscape sgc"], &[2, 16, 840, 1, 113_730, 4, 1]),
];
/// Each with its AlgorithmIdentifier: the name, and the parameters.
const SCHEMES: [(SignatureScheme, &[u32], &[u8]); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[1, 2, 840, 10_045, 4, 3, 2], &[]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10_045, 4, 3, 3], &[]),
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113_549, 1, 1, 11], NULL),
    (SignatureScheme::ED25519, &[1, 3, 101, 112], &[]),
];

/// The extensions, each with its number under 2.5.29.
#[derive(Clone, Copy)]
enum Extension {
    KeyUsage = 15,
    SubjectAltName = 17,
    BasicConstraints = 19,
    AuthorityKeyId = 35,
    ExtendedKeyUsage = 37,
}

/// A fault of the authority, and not of the request.
#[derive(Debug, thiserror::Error)]
pub(super) enum IssueError {
    #[error("the authority's certificate is malformed")]
    Malformed,
    #[error("the authority's certificate expired at {0}")]
    Expired(Time),
    #[error("the authority's key cannot sign")]
    Key,
}

/// A certificate in PEM form, which ends no later than the authority's own.
pub(super) fn issue(
    authority: &CertifiedKey,
    request: &Request,
    usages: &[String],
    lifetime: Duration,
    now: Time,
) -> Result<String, IssueError> {
    let issuer = authority.cert.first().and_then(|der| x509_parser::parse_x509_certificate(der).ok());
    let (_, issuer) = issuer.ok_or(IssueError::Malformed)?;
    let last = Time::from_unix(issuer.validity().not_after.timestamp()).ok_or(IssueError::Malformed)?;
    if last <= now {
        return Err(IssueError::Expired(last));
    }
    let start = now.plus_seconds(-BACKDATING);
    let seconds = i64::try_from(lifetime.as_secs()).unwrap_or(i64::MAX);
    let end = if lifetime < LONG { now } else { start }.plus_seconds(seconds).min(last);
    let key_id = issuer.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0),
        _ => None,
    });
    let (signer, algorithm) = SCHEMES
        .iter()
        .find_map(|(scheme, name, more)| {
            Some((authority.key.choose_scheme(&[*scheme])?, sequence(&[&object_id(name), more])))
        })
        .ok_or(IssueError::Key)?;
    let version_3 = der::value(0xa0, &der::value(INTEGER, &[2]));
    let content = sequence(&[
        &version_3,
        &serial_number()?,
        &algorithm,
        issuer.subject().as_raw(),
        &sequence(&[&der::time(start), &der::time(end)]),
        &request.subject,
        &request.key,
        &der::value(0xa3, &extensions(request, usages, key_id)),
    ]);
    let signature = signer.sign(&content).or(Err(IssueError::Key))?;
    Ok(pem(&sequence(&[&content, &algorithm, &bits(&signature, 0)])))
}

fn serial_number() -> Result<Vec<u8>, IssueError> {
    let mut bytes = [0; 16];
    SystemRandom::new().fill(&mut bytes).or(Err(IssueError::Key))?;
    // Positive, and with no leading zero.
    bytes[0] = bytes[0] & 0x7f | 0x40;
    Ok(der::value(INTEGER, &bytes))
}

fn extensions(request: &Request, usages: &[String], key_id: Option<&[u8]>) -> Vec<u8> {
    let is_asked = |name: &str| usages.iter().any(|usage| usage == name);
    let list = |items: Vec<Vec<u8>>| (!items.is_empty()).then(|| sequence(&[&items.concat()]));
    let purposes = PURPOSES.iter().filter(|(names, _)| names.iter().any(|name| is_asked(name)));
    let names = request.names.iter().map(|(kind, name)| der::value(*kind as u8, name));
    let all = [
        (Extension::KeyUsage, true, key_usage(is_asked)),
        (Extension::ExtendedKeyUsage, false, list(purposes.map(|(_, id)| object_id(id)).collect())),
        // Empty, which says that it is no authority.
        (Extension::BasicConstraints, true, Some(sequence(&[]))),
        (Extension::AuthorityKeyId, false, key_id.map(|id| sequence(&[&der::value(0x80, id)]))),
        (Extension::SubjectAltName, request.subject == sequence(&[]), list(names.collect())),
    ];
    let written = all.into_iter().filter_map(|(extension, is_critical, value)| {
        let (id, critical) = (object_id(&[2, 5, 29, extension as u32]), if is_critical { TRUE } else { &[] });
        Some(sequence(&[&id, critical, &der::value(OCTETS, &value?)]))
    });
    sequence(&[&Vec::from_iter(written.flatten())])
}

fn key_usage(is_asked: impl Fn(&str) -> bool) -> Option<Vec<u8>> {
    let asked = (0..).zip(KEY_USAGES).filter(|(bit, name)| is_asked(name) || (*bit == 0 && is_asked("signing")));
    let flags = asked.fold(0_u16, |flags, (bit, _)| flags | 0x8000 >> bit);
    let unused = flags.trailing_zeros() as u8;
    (flags != 0).then(|| bits(&flags.to_be_bytes()[..2 - usize::from(unused / 8)], unused % 8))
}

fn pem(der: &[u8]) -> String {
    let lines = String::from_iter(der.chunks(48).map(|line| STANDARD.encode(line) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
