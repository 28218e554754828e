//! An audit Event, as JSON and as a line of text.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use http::header::USER_AGENT;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use setpoint_api::authentication::v1::UserInfo;
use setpoint_api::meta::v1::Status;
use setpoint_api::reflect::Reflect;
use setpoint_api::{MicroTime, json};
use setpoint_kinds::rbac::Access;

use super::API_VERSION;
use super::policy::{Level, Stage};
use crate::User;
use crate::dispatch::{Inquiry, Origin};

/// The annotation of an event whose objects were too large.
pub(super) const TRUNCATED: &str = "audit.k8s.io/truncated";
/// What is kept of the text that any stranger can send: the URL, the user agent, and the proxies' addresses.
const MAX_URI_BYTES: usize = 16 << 10;
const MAX_AGENT_BYTES: usize = 1024;
const MAX_SOURCES: usize = 32;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Event {
    kind: &'static str,
    api_version: &'static str,
    pub(super) level: Level,
    #[serde(rename = "auditID")]
    id: String,
    pub(super) stage: Stage,
    #[serde(rename = "requestURI")]
    uri: String,
    verb: String,
    #[serde(serialize_with = "reflected")]
    user: UserInfo,
    #[serde(serialize_with = "reflected", skip_serializing_if = "Option::is_none")]
    pub(super) impersonated_user: Option<Box<UserInfo>>,
    #[serde(rename = "sourceIPs")]
    sources: Vec<IpAddr>,
    #[serde(skip_serializing_if = "String::is_empty")]
    user_agent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) object_ref: Option<Reference>,
    #[serde(serialize_with = "reflected", skip_serializing_if = "Option::is_none")]
    pub(super) response_status: Option<Box<Status>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) request_object: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) response_object: Option<Box<RawValue>>,
    request_received_timestamp: String,
    pub(super) stage_timestamp: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) annotations: BTreeMap<String, String>,
}

/// Parts that are empty are left out.
#[derive(Clone, Default)]
pub(super) struct Reference {
    resource: String,
    namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
    group: String,
    version: String,
    pub(super) resource_version: String,
    subresource: String,
}

impl Event {
    /// At its first stage.
    pub(super) fn new(inquiry: &Inquiry, id: &str, received: MicroTime, user: &User, level: Level) -> Self {
        let (head, access) = (inquiry.head, inquiry.access());
        let (Access::Resource { verb, .. } | Access::Path { verb, .. }) = access;
        let agent = head.headers.get(USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()));
        let object_ref = match (&inquiry.route, access) {
            (Some(route), Access::Resource { group, resource, subresource, name, .. }) => Some(Reference {
                resource: resource.into(),
                namespace: route.scope().into(),
                name: name.into(),
                group: group.into(),
                version: route.version.into(),
                subresource: subresource.into(),
                ..Reference::default()
            }),
            _ => None,
        };
        Self {
            kind: "Event",
            api_version: API_VERSION,
            level,
            id: id.into(),
            stage: Stage::RequestReceived,
            uri: cut(head.uri.path_and_query().map_or("", |it| it.as_str()), MAX_URI_BYTES),
            verb: verb.into(),
            user: user.info(),
            impersonated_user: None,
            sources: sources(inquiry),
            user_agent: cut(&agent.unwrap_or_default(), MAX_AGENT_BYTES),
            object_ref,
            response_status: None,
            request_object: None,
            response_object: None,
            request_received_timestamp: received.to_string(),
            stage_timestamp: received.to_string(),
            annotations: BTreeMap::new(),
        }
    }

    /// On one line. Over `max_bytes` it loses its objects, and if that is not enough there is nothing.
    pub(super) fn to_json(&self, max_bytes: usize) -> Option<Vec<u8>> {
        let within = |event: &Self| serde_json::to_vec(event).ok().filter(|json| json.len() <= max_bytes);
        within(self).or_else(|| {
            let mut shorter = Self { request_object: None, response_object: None, ..self.clone() };
            shorter.annotations.insert(TRUNCATED.into(), "true".into());
            within(&shorter)
        })
    }

    /// The format that `--audit-log-format=legacy` names.
    pub(super) fn to_text(&self) -> String {
        let or = |text: &str, otherwise: &str| if text.is_empty() { otherwise.to_owned() } else { text.to_owned() };
        let groups = |user: &UserInfo| Vec::from_iter(user.groups.iter().map(|group| format!("{group:?}"))).join(",");
        let other = self.impersonated_user.as_deref();
        let fields = [
            ("id", self.id.clone()),
            ("stage", format!("{:?}", self.stage)),
            ("ip", self.sources.first().map_or("<unknown>".into(), IpAddr::to_string)),
            ("method", self.verb.clone()),
            ("user", or(&self.user.username, "<none>")),
            ("groups", or(&groups(&self.user), "<none>")),
            ("as", other.map_or("<self>".into(), |user| user.username.clone())),
            ("asgroups", other.map_or("<lookup>".into(), groups)),
            ("user-agent", self.user_agent.clone()),
            ("namespace", or(self.object_ref.as_ref().map_or("", |it| &it.namespace), "<none>")),
            ("uri", self.uri.clone()),
            ("response", self.response_status.as_ref().map_or("<deferred>".into(), |it| it.code.to_string())),
        ];
        let fields = String::from_iter(fields.iter().map(|(name, value)| format!(" {name}={value:?}")));
        format!("{} AUDIT:{fields}", self.request_received_timestamp)
    }
}

impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = [
            ("resource", &self.resource),
            ("namespace", &self.namespace),
            ("name", &self.name),
            ("uid", &self.uid),
            ("apiGroup", &self.group),
            ("apiVersion", &self.version),
            ("resourceVersion", &self.resource_version),
            ("subresource", &self.subresource),
        ];
        serializer.collect_map(parts.into_iter().filter(|(_, text)| !text.is_empty()))
    }
}

fn reflected<S: Serializer>(value: &impl Reflect, serializer: S) -> Result<S::Ok, S::Error> {
    json::to_value(value).serialize(serializer)
}

fn cut(text: &str, max_bytes: usize) -> String {
    match text.len() <= max_bytes {
        true => text.into(),
        false => format!("{}...TRUNCATED", &text[..text.floor_char_boundary(max_bytes)]),
    }
}

/// What proxies claim, and last the address that is certain.
fn sources(inquiry: &Inquiry) -> Vec<IpAddr> {
    let header = |name| inquiry.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let claimed = header("x-forwarded-for").split(',').filter_map(|address| address.trim().parse().ok());
    let mut sources = Vec::from_iter(claimed.take(MAX_SOURCES));
    let real = header("x-real-ip").parse().ok().filter(|address| !sources.contains(address));
    sources.extend(real);
    let peer = match inquiry.origin {
        Origin::Network { address, .. } => *address,
        Origin::Inside(_) => Ipv4Addr::LOCALHOST.into(),
    };
    if sources.last() != Some(&peer) {
        sources.push(peer);
    }
    sources
}
