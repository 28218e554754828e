//! Issuing a token for a ServiceAccount.

use http::StatusCode;
use setpoint_api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestStatus};
use setpoint_api::core::v1::{Node, Pod, Secret, ServiceAccount};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, Time};

use super::{Ask, reply};
use crate::Response;
use crate::authn::service_account::{Grant, Subjects};
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::media::Form;

/// From ten minutes to about 136 years.
const SECONDS: std::ops::RangeInclusive<i64> = 600..=1 << 32;
const DEFAULT_SECONDS: i64 = 3600;
/// What the volume that admission gives to pods asks for. Only such a token has its life extended, to a year.
const MOUNTED_SECONDS: i64 = 3607;
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

pub(super) async fn answer(ask: Ask, mut exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let (form, now) = (Form::negotiate(exchange.headers, exchange.query, Form::is_plain)?, Time::now());
    let (mut request, options) = ask.decode::<TokenRequest>(&mut exchange, &[]).await?;
    request.spec.expiration_seconds.get_or_insert(DEFAULT_SECONDS);
    let type_meta = std::mem::take(&mut request.type_meta);
    options.credit_at(&mut request, &ask.place.shown.api_version, ask.place.subresource)?;
    request.type_meta = type_meta;
    let mut request = ask.admit(request, &options, |request| complete(&ask, request, now)).await?;

    let settings = &ask.server.config.authentication;
    let mut subjects = Subjects::of(&request.metadata);
    if let Some(object) = &request.spec.bound_object_ref {
        bind(&ask, object, &mut subjects)?;
    }
    let asked = request.spec.expiration_seconds.unwrap_or(DEFAULT_SECONDS);
    let longest = settings.service_accounts.max_lifetime.and_then(|longest| longest.as_secs().try_into().ok());
    let seconds = asked.min(longest.unwrap_or(asked));
    if seconds < asked {
        ask.notes.warn(format!("requested expiration of {asked} seconds shortened to {seconds} seconds"));
    }
    let audiences = request.spec.audiences.clone().unwrap_or_default();
    let is_mounted = subjects.pod.is_some()
        && seconds == MOUNTED_SECONDS
        && audiences.iter().all(|audience| settings.audiences().contains(audience));
    let extended_seconds = (is_mounted && settings.service_accounts.extend_lifetime).then_some(EXTENDED_SECONDS);
    let token = ask.server.issuer.issue(Grant { subjects, audiences, seconds, extended_seconds }, &ask.notes, now);

    request.type_meta.clone_from(&ask.place.shown);
    request.spec.expiration_seconds = Some(seconds);
    request.status = TokenRequestStatus {
        token: token.map_err(ApiError::internal)?,
        expiration_timestamp: now.plus_seconds(seconds),
    };
    reply(&request, &ask.place.shown, StatusCode::CREATED, form)
}

/// Checks `request`, and fills in what validating admission expects to see.
fn complete(ask: &Ask, request: &mut TokenRequest, now: Time) -> Result<(), ApiError> {
    let TokenRequest { metadata, spec, status, .. } = request;
    let about = |name| About { group: "authentication.k8s.io", kind: "TokenRequest", name };
    ApiError::unless_valid(about(&ask.name), |problems| {
        if !metadata.name.is_empty() && metadata.name != ask.name {
            problems.at("metadata.name").invalid(&metadata.name, "must be the ServiceAccount's, or empty");
        }
    })?;
    let ObjectMeta { namespace, name, uid, .. } = ask.find::<ServiceAccount>(&ask.name)?.metadata;
    require_uid(about(&ask.name), &metadata.uid, &uid)?;
    (metadata.namespace, metadata.name, metadata.uid, metadata.creation_timestamp) = (namespace, name, uid, now);
    *status = TokenRequestStatus::default();
    if spec.audiences.as_ref().is_none_or(Vec::is_empty) {
        spec.audiences = Some(ask.server.config.authentication.audiences().into());
    }
    let seconds = *spec.expiration_seconds.get_or_insert(DEFAULT_SECONDS);
    ApiError::unless_valid(about(""), |problems| problems.at("spec.expirationSeconds").within(seconds, SECONDS))
}

fn bind(ask: &Ask, object: &BoundObjectReference, subjects: &mut Subjects) -> Result<(), ApiError> {
    let group = object.api_version.split_once('/').map_or("", |(group, _)| group);
    match (group, object.kind.as_str()) {
        ("", "Secret") => subjects.secret = Some((&bound::<Secret>(ask, object)?.metadata).into()),
        ("", "Node") => subjects.node = Some((&bound::<Node>(ask, object)?.metadata).into()),
        ("", "Pod") => {
            let Pod { metadata, spec, .. } = bound(ask, object)?;
            if spec.service_account_name != ask.name {
                let why = format_args!("the pod {:?} does not run as the ServiceAccount {:?}", object.name, ask.name);
                return Err(ApiError::bad_request(why));
            }
            subjects.pod = Some((&metadata).into());
            if !spec.node_name.is_empty() {
                // A pod can be assigned to a node that does not exist.
                let node = ask.find::<Node>(&spec.node_name).map(|node| node.metadata);
                subjects.node = Some((&node.unwrap_or_else(|_| ObjectMeta::named("", &spec.node_name))).into());
            }
        }
        _ => return Err(ApiError::bad_request("a token can be bound only to a Pod, a Secret or a Node")),
    }
    Ok(())
}

fn bound<K: Kind>(
    ask: &Ask,
    BoundObjectReference { kind, name, uid, .. }: &BoundObjectReference,
) -> Result<K, ApiError> {
    if name.is_empty() {
        return Err(ApiError::bad_request("spec.boundObjectRef.name is required"));
    }
    let found = ask.find::<K>(name)?;
    require_uid(About { group: "", kind, name }, uid, &found.metadata().uid)?;
    Ok(found)
}

fn require_uid(about: About, asked: &str, actual: &str) -> Result<(), ApiError> {
    if asked.is_empty() || asked == actual {
        return Ok(());
    }
    Err(ApiError::conflict(about, format_args!("its UID is not {asked:?}; it may have been deleted and created again")))
}
