//! What envtest does once its control plane runs, as controller-runtime's `pkg/envtest` has it.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use setpoint_reconcile::Method;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::plane::encode;
use super::tiny_ca::TinyCa;
use crate::api::Api;
use crate::process::eventually;

/// Finds the object's resource by discovery, then creates or updates it. Returns its path.
pub(super) async fn ensure(api: &Api, mut object: Value) -> String {
    let discovery = api.0.discover().await.unwrap();
    let found = discovery.find(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
    let collection = found.expect("the kind is served").resource.collection_path("").unwrap();
    let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
    // Go sends these for fields that are not set.
    object["metadata"]["creationTimestamp"] = Value::Null;
    if object["kind"] == "CustomResourceDefinition" {
        object["status"] =
            json!({"acceptedNames": {"kind": "", "plural": ""}, "conditions": null, "storedVersions": null});
    }
    match api.send(Method::GET, &path, None).await {
        Err(error) if error.is_not_found() => api.create(&collection, object).await,
        stored => {
            object["metadata"]["resourceVersion"] = stored.unwrap()["metadata"]["resourceVersion"].take();
            api.send(Method::PUT, &path, Some(&object)).await.unwrap()
        }
    };
    path
}

/// Waits until each served version lists the resource. envtest does not look at the conditions.
pub(super) async fn definition(api: &Api, definition: &Value) -> String {
    let (path, spec) = (ensure(api, definition.clone()).await, &definition["spec"]);
    for version in spec["versions"].as_array().unwrap() {
        let listing = format!("/apis/{}/{}", spec["group"].as_str().unwrap(), version["name"].as_str().unwrap());
        eventually(&listing, async || {
            let listed = api.send(Method::GET, &listing, None).await.ok()?;
            listed["resources"].as_array()?.iter().any(|found| found["name"] == spec["names"]["plural"]).then_some(())
        })
        .await;
    }
    path
}

/// The webhook server of an operator under test, which converts objects by changing their version alone.
pub(super) struct Hooks {
    port: u16,
    certificate: String,
}

impl Hooks {
    pub(super) async fn start() -> Self {
        let pair = TinyCa::new().serving();
        let chain = vec![CertificateDer::from_pem_slice(pair.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
        #[allow(deprecated, reason = "it is the only provider in the build")]
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(chain, key).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(socket) = tls.accept(socket).await {
                    tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(convert)));
                }
            }
        });
        Self { port, certificate: pair.certificate }
    }

    /// The bundle is the server's own certificate, and not its authority's. A `path` with a slash gets a second one.
    pub(super) fn client_config(&self, path: &str) -> Value {
        json!({"url": format!("https://127.0.0.1:{}/{path}", self.port), "caBundle": encode(&self.certificate)})
    }
}

async fn convert(request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
    let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes()).unwrap();
    let mut request = review["request"].take();
    let mut objects = request["objects"].take();
    for object in objects.as_array_mut().unwrap() {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
        object["spec"]["isConverted"] = true.into();
    }
    review["response"] = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string().into()).unwrap())
}
