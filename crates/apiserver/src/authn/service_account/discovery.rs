//! The two documents with which others verify this cluster's tokens, as they would any OpenID issuer's.

use std::collections::BTreeSet;

use http::header::CACHE_CONTROL;
use http::{HeaderValue, StatusCode, Uri};
use serde_json::{Value, json};

use crate::media::JSON;
use crate::server::Shared;
use crate::{Body, Response};

const CONFIGURATION: &str = ".well-known/openid-configuration";
const KEYS: &str = "openid/v1/jwks";

/// There are none unless the issuer's name is one that OpenID allows.
pub(crate) fn paths(server: &Shared) -> &'static [&'static str] {
    if is_openid_issuer(&server.issuer.name) { &[CONFIGURATION, KEYS] } else { &[] }
}

fn is_openid_issuer(name: &str) -> bool {
    !name.contains(['?', '#']) && name.parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https"))
}

/// `path` has no slash at either end.
pub(crate) fn answer(server: &Shared, path: &str) -> Option<Response> {
    let (document, media_type) = match *paths(server).iter().find(|served| **served == path)? {
        CONFIGURATION => (configuration(server), JSON),
        _ => {
            let keys = Vec::from_iter(server.issuer.keys.iter().map(|key| key.to_jwk()));
            (json!({"keys": keys}), "application/jwk-set+json")
        }
    };
    let mut response = Body::whole(document.to_string()).reply(StatusCode::OK, media_type);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("public, max-age=3600"));
    Some(response)
}

fn configuration(server: &Shared) -> Value {
    let given = server.config.authentication.service_accounts.jwks_uri.clone();
    let algorithms = BTreeSet::from_iter(server.issuer.keys.iter().map(|key| key.algorithm().name()));
    json!({
        "issuer": server.issuer.name,
        "jwks_uri": given.unwrap_or_else(|| format!("https://{}/{KEYS}", server.config.advertised)),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
    })
}
