//! Approves a node's client certificate, if whoever asked for it has the right to one.

use std::time::Duration;

use setpoint_api::authorization::v1::{ExtraValue, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use setpoint_api::certificates::v1::CertificateSigningRequest;
use setpoint_api::{Kind, Time};
use setpoint_reconcile::{Client, Decision, Error, Key, Write};

use super::rules::Signer;
use super::signer::accept;
use super::{ACCOUNT, has_condition, with_condition};
use crate::Context;

/// The least and the most time between two looks at a request whose sender lacks the right.
const RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(15));

pub(crate) async fn run(context: Context) {
    let (requests, driver) = (context.caches.of::<CertificateSigningRequest>(), context.driver::<Key>(ACCOUNT));
    requests.wake(driver.queue());
    let client = driver.client().clone();
    driver
        .run_async(move |key, turn| {
            let (csr, client) = (requests.get(&key), client.clone());
            async move {
                match csr {
                    Some(csr) => review(&csr, &client, turn.now.into()).await,
                    None => Ok(Decision::default()),
                }
            }
        })
        .await;
}

async fn review(csr: &CertificateSigningRequest, client: &Client, now: Time) -> Result<Decision, Error> {
    let rights = rights_that_approve(csr);
    for right in rights {
        let answer: SubjectAccessReview = client.write(&Write::create(question(csr, right))).await?.decode()?;
        if answer.status.allowed {
            let message = format!("The requester may create certificatesigningrequests/{right}.");
            let approved = with_condition(csr, ["Approved", "AutoApproved", &message], now);
            return Ok(Decision::new([Write::update(approved).subresource("approval")]));
        }
    }
    // The right may yet be granted, and by an authorizer that cannot be watched. Waiting for its age doubles the waits.
    let age = now.since(csr.metadata.creation_timestamp);
    Ok(Decision::default().wake_after((!rights.is_empty()).then(|| age.clamp(RETRY.0, RETRY.1))))
}

/// The subresources, the right to create any one of which gets `csr` approved.
pub(super) fn rights_that_approve(csr: &CertificateSigningRequest) -> &'static [&'static str] {
    let is_open =
        !has_condition(csr, "Approved") && !has_condition(csr, "Denied") && csr.status.certificate.0.is_empty();
    let signer = Signer::named(&csr.spec.signer_name).filter(|signer| is_open && *signer == Signer::KubeletClient);
    match signer.and_then(|signer| accept(signer, &csr.spec).ok()) {
        Some(request) if request.common_name == csr.spec.username => &["selfnodeclient", "nodeclient"],
        Some(_) => &["nodeclient"],
        None => &[],
    }
}

fn question(CertificateSigningRequest { spec, .. }: &CertificateSigningRequest, right: &str) -> SubjectAccessReview {
    let attributes = ResourceAttributes {
        verb: "create".into(),
        group: CertificateSigningRequest::RESOURCE.group.into(),
        version: "*".into(),
        resource: CertificateSigningRequest::RESOURCE.plural.into(),
        subresource: right.into(),
        ..ResourceAttributes::default()
    };
    let extra = spec.extra.iter().map(|(key, values)| (key.clone(), ExtraValue { items: values.items.clone() }));
    let spec = SubjectAccessReviewSpec {
        resource_attributes: Some(attributes.into()),
        non_resource_attributes: None,
        user: spec.username.clone(),
        uid: spec.uid.clone(),
        groups: spec.groups.clone(),
        extra: extra.collect(),
    };
    SubjectAccessReview { spec, ..SubjectAccessReview::default() }
}
