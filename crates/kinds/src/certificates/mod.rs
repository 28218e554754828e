//! The `certificates.k8s.io` group: CertificateSigningRequest, with its `approval` and `status`.

mod encoding;
mod status;

use std::collections::HashSet;

use serde_json::Value;
use setpoint_api::authentication::v1::UserInfo;
use setpoint_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestStatus, ExtraValue};
use setpoint_api::{Time, names};

pub(crate) use self::status::Approval;
use crate::columns::{Column, age, elapsed, or_none};
use crate::rules::{Rules, SelectableField};
use crate::{Context, Problems, Refusal};

const MIN_SECONDS: i64 = 600;
const MAX_DOMAIN_BYTES: usize = 253;
/// Room for a domain, a namespace and a name.
const MAX_SIGNER_BYTES: usize = 2 * MAX_DOMAIN_BYTES + 63 + 2;
const USAGES: [&str; 23] = [
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

impl Rules for CertificateSigningRequest {
    const NAME: names::NameRule = names::path_segment;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::AGE,
        Column::text("SignerName", "Who is asked to sign."),
        Column::text("Requestor", "Who asks."),
        Column::text("RequestedDuration", "How long the certificate should last."),
        Column::text("Condition", "How far the request has come."),
    ];
    const FIELDS: &'static [SelectableField<Self>] = &[("spec.signerName", |it| (&it.spec.signer_name).into())];

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        // Approvers trust these, so they never come from the client.
        let (UserInfo { username, uid, groups, extra }, spec) = ((context.user)(), &mut self.spec);
        (spec.username, spec.uid, spec.groups) = (username, uid, groups);
        spec.extra = extra.into_iter().map(|(key, values)| (key, ExtraValue { items: values.items })).collect();
        self.status = CertificateSigningRequestStatus::default();
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.spec.clone_from(&old.spec);
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        if old.is_some() {
            return;
        }
        let (spec, at) = (&self.spec, problems.at("spec"));
        let request = spec.request.as_ref().map_or(&[][..], |bytes| &bytes.0);
        if let Err(why) = encoding::check_request(request) {
            at.at("request").invalid(format_args!("{} bytes", request.len()), why);
        }
        validate_signer(&spec.signer_name, &at.at("signerName"));
        if let Some(seconds) = spec.expiration_seconds {
            at.at("expirationSeconds").within(seconds, MIN_SECONDS..=i32::MAX.into());
        }
        let (list, mut seen) = (at.at("usages"), HashSet::new());
        if spec.usages.is_empty() {
            list.required("");
        }
        for (usage, at) in list.each(&spec.usages) {
            at.one_of(usage, &USAGES);
            if !seen.insert(usage) {
                at.duplicate(usage);
            }
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let duration = self.spec.expiration_seconds.map(|seconds| elapsed(now, now.plus_seconds(seconds.into())));
        vec![
            self.metadata.name.as_str().into(),
            age(&self.metadata, now),
            or_none(&self.spec.signer_name),
            self.spec.username.as_str().into(),
            or_none(&duration.unwrap_or_default()),
            status::summary(&self.status).into(),
        ]
    }
}

fn validate_signer(name: &str, at: &Problems) {
    if !at.present(name) {
        return;
    }
    let Some((domain, path)) = name.split_once('/').filter(|(_, path)| !path.contains('/')) else {
        return at.invalid(name, "must be a domain, '/' and a name, such as example.com/signer");
    };
    if name == "kubernetes.io/legacy-unknown" {
        at.invalid(name, "this signer is retired");
    }
    if domain.len() > MAX_DOMAIN_BYTES {
        at.too_long(MAX_DOMAIN_BYTES);
    } else if name.len() > MAX_SIGNER_BYTES {
        at.too_long(MAX_SIGNER_BYTES);
    }
    if !domain.contains('.') {
        at.invalid(domain, "must be a domain of at least two parts, joined by dots");
    }
    domain.split('.').for_each(|label| at.name(label, names::dns_label));
    path.split('.').for_each(|part| at.name(part, names::dns_subdomain));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::create;

    #[test]
    fn the_requester_is_whoever_sent_it() {
        let claimed = json!({"username": "admin", "uid": "1", "groups": ["system:masters"], "extra": {"a": ["b"]}});
        let spec = create::<Whole<CertificateSigningRequest>>(json!({"spec": claimed})).object.unwrap().spec;
        assert_eq!((&*spec.username, &*spec.uid, spec.extra.len()), ("tester", "", 0));
        assert_eq!(spec.groups, ["testers"]);
    }
}
