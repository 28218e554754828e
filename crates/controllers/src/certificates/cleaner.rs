//! Deletes each request once whoever made it has had time to read the outcome, or has waited for one in vain.

use setpoint_api::Time;
use setpoint_api::certificates::v1::CertificateSigningRequest;
use x509_parser::pem::parse_x509_pem;

use super::ACCOUNT;
use crate::{Context, housekeeping};

const SETTLED_SECONDS: i64 = 3600;
const UNSETTLED_SECONDS: i64 = 24 * 3600;

pub(crate) async fn run(context: Context) {
    let (requests, driver) = (context.caches.of::<CertificateSigningRequest>(), context.driver(ACCOUNT));
    requests.wake(driver.queue());
    driver
        .run(move |key, turn| {
            requests.get(key).map(|csr| housekeeping::expire(&*csr, end_of(&csr), turn)).unwrap_or_default()
        })
        .await;
}

fn end_of(csr: &CertificateSigningRequest) -> Option<Time> {
    let (conditions, certificate) = (&csr.status.conditions, &csr.status.certificate.0);
    let after = |start: Time, seconds| (!start.is_unset()).then(|| start.plus_seconds(seconds));
    if conditions.is_empty() {
        return after(csr.metadata.creation_timestamp, UNSETTLED_SECONDS);
    }
    let ends = conditions.iter().flat_map(|condition| match condition.type_.as_str() {
        "Approved" if certificate.is_empty() => [after(condition.last_update_time, UNSETTLED_SECONDS), None],
        "Approved" => [after(condition.last_update_time, SETTLED_SECONDS), expiry(certificate)],
        "Denied" | "Failed" => [after(condition.last_update_time, SETTLED_SECONDS), None],
        _ => [None, None],
    });
    ends.flatten().min()
}

/// That of the first certificate in `chain`.
fn expiry(chain: &[u8]) -> Option<Time> {
    let (_, first) = parse_x509_pem(chain).ok()?;
    Time::from_unix(first.parse_x509().ok()?.validity().not_after.timestamp())
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn a_request_is_kept_for_an_hour_once_settled_and_for_a_day_until_then() {
        let issued = |year| {
            let mut terms = rcgen::CertificateParams::default();
            terms.not_after = rcgen::date_time_ymd(year, 1, 1);
            terms.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem()
        };
        for (types, certificate, end) in [
            (&[][..], String::new(), Some(at(86_400))),
            (&["Denied"], String::new(), Some(at(3660))),
            (&["Approved", "Failed"], String::new(), Some(at(3660))),
            (&["Approved"], String::new(), Some(at(86_460))),
            (&["Approved"], issued(2040), Some(at(3660))),
            (&["Approved"], issued(2020), "2020-01-01T00:00:00Z".parse().ok()),
            (&["Approved"], "unreadable".into(), Some(at(3660))),
            (&["Reviewed"], String::new(), None),
        ] {
            let conditions = types.iter().map(|type_| json!({"type": type_, "lastUpdateTime": at(60).to_string()}));
            let status = json!({"conditions": Vec::from_iter(conditions), "certificate": STANDARD.encode(certificate)});
            let csr = object(json!({"metadata": {"creationTimestamp": at(0).to_string()}, "status": status}));
            assert_eq!(end_of(&csr), end, "{types:?}");
        }
    }
}
