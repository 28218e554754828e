//! Who gets in.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::api::{Api, CONFIG_MAPS};
use crate::process::Home;

const SECRETS: &str = "/api/v1/secrets";

/// An authority whose files are `PATH.crt` and `PATH.key`.
pub(crate) struct Authority<'a>(pub(crate) &'a Home, pub(crate) &'a str);

impl Authority<'_> {
    pub(crate) fn create(self) -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, self.1);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        self.0.write(&format!("{}.crt", self.1), params.self_signed(&key).unwrap().pem());
        self.0.write(&format!("{}.key", self.1), key.serialize_pem());
        self
    }

    /// Writes `NAME.crt` and `NAME.key`, good for that user and for serving on loopback. Returns a kubeconfig's user.
    pub(crate) fn issue(&self, name: &str, group: &str) -> Value {
        let read = |extension| fs::read_to_string(self.0.path(&format!("{}.{extension}", self.1))).unwrap();
        let issuer = Issuer::from_ca_cert_pem(&read("crt"), KeyPair::from_pem(&read("key")).unwrap()).unwrap();
        let (mut params, key) = (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, group);
        let [certificate_file, key_file] = ["crt", "key"].map(|extension| format!("{name}.{extension}"));
        self.0.write(&certificate_file, params.signed_by(&key, &issuer).unwrap().pem());
        self.0.write(&key_file, key.serialize_pem());
        json!({"client-certificate": certificate_file, "client-key": key_file})
    }

    /// Writes the kubeconfig `file`, for a `user` who trusts this authority, and connects with it.
    pub(crate) async fn connect(&self, file: &str, port: u16, user: Value) -> Api {
        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": format!("{}.crt", self.1)});
        let config = json!({
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        self.0.write(file, config.to_string());
        Api::connect(&self.0.path(file)).await
    }
}

#[tokio::test]
async fn anonymous_callers_get_health_and_version_or_by_flag_nothing() {
    for (flags, open, closed) in [("", 200, 403), ("--anonymous-auth=false", 401, 401)] {
        let home = Home::new();
        let (mut cluster, _) = home.up(flags).await;
        let anonymous = Authority(&home, "data/ca").connect("anonymous", cluster.port().await, json!({})).await;
        for path in ["/livez", "/readyz", "/healthz", "/version"] {
            assert_eq!(anonymous.status(path).await, Some(open), "{flags} {path}");
        }
        for path in [SECRETS, "/api", "/apis", "/openapi/v3"] {
            assert_eq!(anonymous.status(path).await, Some(closed), "{flags} {path}");
        }
    }
}

#[tokio::test]
async fn a_user_has_the_rights_that_are_bound_and_a_stranger_none() {
    let home = Home::new();
    let (mut cluster, admin) = home.up("--runtime=none").await;
    let (port, own) = (cluster.port().await, Authority(&home, "data/ca"));
    let stranger = Authority(&home, "other").create().issue("stranger", "system:masters");
    for credentials in [stranger, json!({"token": "guess"})] {
        assert_eq!(own.connect("stranger", port, credentials).await.status(SECRETS).await, Some(401));
    }

    let ann = own.connect("ann", port, own.issue("ann", "shop")).await;
    assert_eq!(ann.status(CONFIG_MAPS).await, Some(403));
    let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]});
    admin.create(&format!("{rbac}/roles"), json!({"metadata": {"name": "reader"}, "rules": [rule]})).await;
    let (subject, role) = (json!({"kind": "Group", "name": "shop"}), json!({"kind": "Role", "name": "reader"}));
    let binding = json!({"metadata": {"name": "reader"}, "subjects": [subject], "roleRef": role});
    admin.create(&format!("{rbac}/rolebindings"), binding).await;
    assert_eq!(ann.status(CONFIG_MAPS).await, Some(200));
    assert_eq!(ann.status(SECRETS).await, Some(403));
}

#[tokio::test]
async fn up_serves_a_given_certificate_and_its_own_kubeconfig_still_works() {
    let home = Home::new();
    let given = Authority(&home, "given").create();
    given.issue("serving", "servers");
    let (mut cluster, admin) =
        home.up("--tls-cert-file=serving.crt --tls-private-key-file=serving.key --client-ca-file=given.crt").await;
    assert_eq!(admin.status(SECRETS).await, Some(200));
    let ann = given.connect("ann", cluster.port().await, given.issue("ann", "system:masters")).await;
    assert_eq!(ann.status(SECRETS).await, Some(200));
}

#[tokio::test]
async fn the_certificate_has_the_names_that_flags_add() {
    let home = Home::new();
    let _cluster = home.up("--tls-san=*.shop.example --service-cluster-ip-range=10.7.0.0/24").await;
    let kubeconfig = fs::read_to_string(home.path("data/kubeconfig")).unwrap();
    // The name is only checked against the certificate; each connection goes to loopback.
    for (name, status) in [("api.shop.example", Some(200)), ("10.7.0.1", Some(200)), ("other.example", None)] {
        home.write("named", kubeconfig.replace("    server:", &format!("    tls-server-name: {name}\n    server:")));
        assert_eq!(Api::connect(&home.path("named")).await.status("/version").await, status, "{name}");
    }
}
