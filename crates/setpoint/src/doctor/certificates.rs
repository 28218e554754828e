//! Authorities, keys and certificates, against this machine's clock.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::Time;

use super::Report;
use crate::notes::{Notes, Whereabouts};
use crate::pki::{self, Authority};
use crate::{encryption, files};

const TOPIC: &str = "certificates";
const SOON: i64 = 30 * 24 * 3600;

pub(super) fn check_server(folder: &Path, notes: &Notes, report: &mut Report) {
    if folder.join("ca.key").exists() || folder.join("ca.crt").exists() {
        match Authority::prepare(folder, &pki::CLUSTER, Time::now()) {
            Ok(_) => check_file(&folder.join("ca.crt"), "A start renews it, unless it is one that you made.", report),
            Err(error) => report.problem(TOPIC, error),
        }
    }
    if let Some(Whereabouts::Etcd(etcd)) = &notes.store {
        etcd.cafile
            .iter()
            .chain(&etcd.certfile)
            .for_each(|path| check_file(path, "Issue a new one, and restart the server.", report));
    }
    let token_key = pki::token_key::open(folder).map(drop).map_err(crate::Error::from);
    let is_named = notes.files.iter().any(|flag| flag == "--service-account-signing-key-file");
    match token_key.and(encryption::of_folder(folder, notes).map(drop)) {
        Ok(()) if !is_named && !folder.join("sa.key").exists() => {
            report
                .problem("keys", "sa.key is missing\nPut it back. A start would make another, which ends all tokens.");
        }
        Ok(()) => report.fine("keys", "those for tokens and encryption can be read"),
        Err(error) => report.problem("keys", error),
    }
}

pub(super) fn check_kubeconfig(path: &Path, report: &mut Report) {
    let advice = "Restart `setpoint up` or `setpoint node`, which renews it.";
    let users = kube::config::Kubeconfig::read_from(path).map(|file| file.auth_infos).unwrap_or_default();
    let encoded = users.into_iter().find_map(|user| user.auth_info?.client_certificate_data).unwrap_or_default();
    check(path, &BASE64_STANDARD.decode(encoded).unwrap_or_default(), advice, report);
}

fn check_file(path: &Path, advice: &str, report: &mut Report) {
    check(path, &files::read(path).unwrap_or_default(), advice, report);
}

fn check(path: &Path, pem: &[u8], advice: &str, report: &mut Report) {
    let (file, now) = (path.display(), Time::now());
    match validity(pem) {
        None => report.problem(TOPIC, format_args!("{file} holds no certificate that can be read\n{advice}")),
        Some([from, _]) if now < from => {
            report.problem(
                TOPIC,
                format_args!("{file} is valid only from {from}, and it is {now}\nSet this machine's clock."),
            );
        }
        Some([_, until]) if until < now => report.problem(TOPIC, format_args!("{file} expired at {until}\n{advice}")),
        Some([_, until]) if until < now.plus_seconds(SOON) => {
            report.warning(TOPIC, format_args!("{file} expires at {until}\n{advice}"))
        }
        Some([_, until]) => report.fine(TOPIC, format_args!("{file} is valid until {until}")),
    }
}

fn validity(pem: &[u8]) -> Option<[Time; 2]> {
    let der = CertificateDer::from_pem_slice(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)).ok()?;
    let validity = x509_parser::parse_x509_certificate(&der).ok()?.1.validity().clone();
    Some([Time::from_unix(validity.not_before.timestamp())?, Time::from_unix(validity.not_after.timestamp())?])
}
