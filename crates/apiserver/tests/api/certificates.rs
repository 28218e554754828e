//! Who may ask for, approve and sign a certificate.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::string::BmpString;
use rcgen::{CertificateParams, DnType, DnValue, KeyPair};
use serde_json::{Value, json};

use crate::harness::*;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client";

/// With one PEM block for each group.
fn request(name: &str, signer: &str, groups: impl IntoIterator<Item = DnValue>) -> Value {
    let block = |group| {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationName, group);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    };
    let pem = STANDARD.encode(String::from_iter(groups.into_iter().map(block)));
    with(named(name), json!({"spec": {"signerName": signer, "usages": ["client auth"], "request": pem}}))
}

#[tokio::test]
async fn nobody_can_ask_the_client_signer_to_become_a_master() {
    let api = Api::start().await;
    let disguised = DnValue::BmpString(BmpString::try_from("system:masters").unwrap());
    for (signer, groups, code) in [
        (CLIENT, vec!["shop".into()], 201),
        (CLIENT, vec!["system:masters".into()], 403),
        (CLIENT, vec!["shop".into(), "system:masters".into()], 403),
        (CLIENT, vec![disguised], 403),
        ("example.com/own", vec!["system:masters".into()], 201),
    ] {
        api.expect(code, &format!("POST {REQUESTS}?dryRun=All"), request("a", signer, groups)).await;
    }
}

#[tokio::test]
async fn approving_and_signing_each_take_a_right_to_the_signer() {
    let api = Api::start().await;
    let right = |verb, resource, names: &[&str]| {
        let groups = ["certificates.k8s.io"];
        json!({"apiGroups": groups, "resources": [resource], "verbs": [verb], "resourceNames": names})
    };
    let ann = api
        .granting(json!([
            right("patch", "*", &[]),
            right("approve", "signers", &["example.com/*"]),
            right("sign", "signers", &["example.com/a", CLIENT]),
        ]))
        .await;
    let condition = |type_| json!({"status": {"conditions": [{"type": type_, "status": "True"}]}});
    for (name, signer, signs, approves) in
        [("a", "example.com/a", 200, 200), ("b", "example.com/b", 403, 200), ("c", CLIENT, 200, 403)]
    {
        api.create(REQUESTS, request(name, signer, ["shop".into()])).await;
        ann.expect(200, &format!("MERGE {REQUESTS}/{name}/status"), json!({})).await;
        // Claiming another signer does not help.
        let claim = json!({"spec": {"signerName": "example.com/a"}});
        ann.expect(signs, &format!("MERGE {REQUESTS}/{name}/status"), with(condition("Seen"), claim.clone())).await;
        ann.expect(approves, &format!("MERGE {REQUESTS}/{name}/approval"), with(condition("Approved"), claim)).await;
    }
}
