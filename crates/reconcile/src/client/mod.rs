//! Requests to the API server, in JSON.

mod connect;
mod discovery;
mod doors;
mod error;
mod follow;
mod limit;
mod path;
mod reply;
mod through;
mod transport;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use connect::{ConnectError, Connection};
pub use discovery::{Discovered, Discovery};
pub use doors::{Door, Readiness, SHARED_NAME};
pub use error::{Error, root_cause};
pub use follow::{Follower, News};
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
/// The body of the requests that [`Client::in_process`] hands to a service.
pub use kube::client::Body as RequestBody;
pub use limit::{Bucket, RateLimit};
use parking_lot::Mutex;
pub use path::{Query, Resource};
pub(crate) use reply::Head;
pub use reply::Reply;
use setpoint_api::meta::v1::{DeleteOptions, PartialObjectMetadata};
use setpoint_api::reflect::Reflect;
use setpoint_api::{Kind, json};
use setpoint_telemetry::trace;
use tokio::time::Instant;
use tower::{BoxError, Service};
pub(crate) use watch::{cause_of, read_event};

use self::transport::{ReplyBody, Transport};
use crate::{Action, Fence, Key, Patch, Write, meter};

/// A little over the minute that servers give a request, so that their own answer comes first.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const PAGE_SIZE: &str = "500";
/// Room for a page of objects that are all as large as a server allows.
const MAX_REPLY: usize = 1 << 30;
const JSON: &str = "application/json";

/// Sends requests to one API server under one identity. Cheap to clone.
///
/// For a server elsewhere, see [`Connection`].
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Transport,
    user_agent: HeaderValue,
    limit: Option<(RateLimit, Mutex<Bucket>)>,
    token: Option<Arc<connect::Token>>,
    /// The user whom it impersonates.
    acting_as: Option<HeaderValue>,
    fence: Option<Fence>,
}

impl Shared {
    fn new(transport: Transport, component: &str, limit: Option<RateLimit>) -> Self {
        // Servers take what precedes the slash as the name of the field manager.
        let user_agent = HeaderValue::try_from(format!("{component}/{} setpoint", env!("CARGO_PKG_VERSION")));
        Self {
            transport,
            user_agent: user_agent.unwrap_or(HeaderValue::from_static("setpoint")),
            limit: limit.map(|limit| (limit, Mutex::new(Bucket::full(Instant::now())))),
            token: None,
            acting_as: None,
            fence: None,
        }
    }

    /// The same, with a rate limit of its own.
    fn twin(&self) -> Self {
        Self {
            user_agent: self.user_agent.clone(),
            token: self.token.clone(),
            acting_as: self.acting_as.clone(),
            fence: self.fence.clone(),
            ..Self::new(self.transport.clone(), "", self.limit.as_ref().map(|(limit, _)| *limit))
        }
    }
}

/// How much of each object to ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Whole,
    /// A server that cannot cut objects down sends them whole, which reads the same.
    Metadata,
}

impl Form {
    fn accept_object(self) -> &'static str {
        match self {
            Self::Whole => JSON,
            Self::Metadata => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        }
    }

    fn accept_list(self) -> &'static str {
        match self {
            Self::Whole => JSON,
            Self::Metadata => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
        }
    }
}

/// A media type and the bytes in it.
type Content = Option<(&'static str, Bytes)>;

impl Client {
    /// A client over any transport, which names itself `component` in its `User-Agent`.
    pub fn new(transport: kube::Client, component: &str) -> Self {
        Self(Arc::new(Shared::new(Transport::over(transport), component, None)))
    }

    /// A client that calls an API server's service directly.
    pub fn in_process<S, B>(service: S, component: &str) -> Self
    where
        S: Service<Request<RequestBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Arc::new(Shared::new(Transport::direct(service), component, None)))
    }

    /// A client like this one, whose writes wait at `fence`.
    pub fn fenced(&self, fence: Fence) -> Self {
        let token = self.0.token.as_ref().map(|token| token.fenced(&fence).into());
        Self(Arc::new(Shared { token, fence: Some(fence), ..self.0.twin() }))
    }

    /// A client like this one, whose writes wait wherever those of `other` do.
    pub fn fenced_like(&self, other: &Self) -> Self {
        other.0.fence.clone().map_or_else(|| self.clone(), |fence| self.fenced(fence))
    }

    /// A client like this one, that has only the rights of the ServiceAccount `account`, by impersonation.
    pub fn acting_as(&self, account: &Key) -> Result<Self, Error> {
        let user = format!("system:serviceaccount:{}:{}", account.namespace(), account.name());
        let user = HeaderValue::try_from(user).map_err(|error| Error::Request(error.to_string()))?;
        Ok(Self(Arc::new(Shared { acting_as: Some(user), ..self.0.twin() })))
    }

    /// Reads an object as it is now; `None` if there is none.
    pub async fn get<K: Kind>(&self, key: &Key) -> Result<Option<K>, Error> {
        self.get_as(&Resource::of::<K>(), key, Form::Whole).await
    }

    /// Reads an object's metadata as it is now; `None` if there is no such object.
    pub async fn get_metadata(&self, resource: &Resource, key: &Key) -> Result<Option<PartialObjectMetadata>, Error> {
        self.get_as(resource, key, Form::Metadata).await
    }

    /// Reads objects as they are now.
    pub async fn list<K: Kind>(&self, query: &Query) -> Result<Vec<K>, Error> {
        self.list_as(&Resource::of::<K>(), query, Form::Whole).await
    }

    /// Reads the metadata of objects as they are now.
    pub async fn list_metadata(&self, resource: &Resource, query: &Query) -> Result<Vec<PartialObjectMetadata>, Error> {
        self.list_as(resource, query, Form::Metadata).await
    }

    /// Gets `path` in another form than plain JSON.
    pub async fn get_accepting(&self, path: &str, media_type: &'static str) -> Result<Reply, Error> {
        self.exchange(Method::GET, path, media_type, None).await
    }

    /// The objects of any resource, each as JSON. Those of a built-in kind do not name it.
    pub async fn list_json(&self, resource: &Resource, query: &Query) -> Result<Vec<Bytes>, Error> {
        let mut items = Vec::new();
        let keep = |item: &[u8]| {
            items.push(Bytes::copy_from_slice(item));
            Ok(())
        };
        self.list_each(resource, query, Form::Whole, keep).await?;
        Ok(items)
    }

    /// Sends one write. Its notes are for the [`Driver`](crate::Driver), and are not recorded here.
    pub async fn write(&self, write: &Write) -> Result<Reply, Error> {
        let (method, content_type, body) = match &write.action {
            Action::Create(object) => (Method::POST, JSON, json::to_vec(object.as_ref()).into()),
            Action::Update(object) => (Method::PUT, JSON, json::to_vec(object.as_ref()).into()),
            Action::Patch(Patch::Json(body)) => (Method::PATCH, "application/json-patch+json", encode(body)),
            Action::Patch(Patch::Merge(body)) => (Method::PATCH, "application/merge-patch+json", encode(body)),
            Action::Patch(Patch::Strategic(body)) => {
                (Method::PATCH, "application/strategic-merge-patch+json", encode(body))
            }
            Action::Delete(options) => (Method::DELETE, JSON, json::to_vec(options.as_ref()).into()),
        };
        let mut path = match (&write.action, write.subresource) {
            (Action::Create(_), None) => write.resource.collection_path(write.key.namespace())?,
            _ => write.resource.object_path(&write.key)?,
        };
        if let Some(subresource) = write.subresource {
            path::push_segment(&mut path, subresource)?;
        }
        self.exchange(method, &path, JSON, Some((content_type, body))).await
    }

    /// Deletes all the objects that `query` selects.
    pub async fn delete_collection(
        &self,
        resource: &Resource,
        query: &Query,
        options: &DeleteOptions,
    ) -> Result<(), Error> {
        let content = Some((JSON, json::to_vec(options).into()));
        self.exchange(Method::DELETE, &query.url(resource, &[])?, JSON, content).await.map(drop)
    }

    /// Sends any other request, with a media type and body if it has one. Paths come from [`Resource`].
    pub async fn send(
        &self,
        method: Method,
        path_and_query: &str,
        content: Option<(&'static str, Vec<u8>)>,
    ) -> Result<Reply, Error> {
        self.exchange(method, path_and_query, JSON, content.map(|(type_, body)| (type_, body.into()))).await
    }

    /// Hands each object's JSON to `each`, a page at a time, and returns the version that the list stands at.
    pub(crate) async fn list_each(
        &self,
        resource: &Resource,
        query: &Query,
        form: Form,
        mut each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let mut next_page = String::new();
        loop {
            let url = query.url(resource, &[("limit", PAGE_SIZE), ("continue", &next_page)])?;
            let reply = self.exchange(Method::GET, &url, form.accept_list(), None).await?;
            let page = reply::Page::of(reply.bytes())?;
            page.items.iter().try_for_each(|item| each(item.as_bytes()))?;
            if page.metadata.next_page.is_empty() {
                return Ok(page.metadata.resource_version.into_owned());
            }
            next_page = page.metadata.next_page.into_owned();
        }
    }

    /// Getting a token is itself a write, and a future cannot contain itself.
    fn write_boxed<'a>(&'a self, write: &'a Write) -> BoxFuture<'a, Result<Reply, Error>> {
        Box::pin(self.write(write))
    }

    async fn get_as<T: Reflect + Default>(
        &self,
        resource: &Resource,
        key: &Key,
        form: Form,
    ) -> Result<Option<T>, Error> {
        match self.exchange(Method::GET, &resource.object_path(key)?, form.accept_object(), None).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply?.decode().map(Some),
        }
    }

    async fn list_as<T: Reflect + Default>(
        &self,
        resource: &Resource,
        query: &Query,
        form: Form,
    ) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        let keep = |item: &[u8]| json::from_slice(item).map(|item| items.push(item)).map_err(Error::reply);
        self.list_each(resource, query, form, keep).await?;
        Ok(items)
    }

    async fn exchange(
        &self,
        method: Method,
        url: &str,
        accept: &'static str,
        content: Content,
    ) -> Result<Reply, Error> {
        if let Some((limit, bucket)) = &self.0.limit {
            let wait = {
                let (mut bucket, now) = (bucket.lock(), Instant::now());
                let wait = bucket.wait(*limit, now);
                bucket.take(*limit, now);
                wait
            };
            meter::count_limited(&method, wait);
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
        }
        within(async { collect(self.open(method, url, accept, content).await?).await.map(Reply) }).await
    }

    /// Sends a request, and returns the body of a successful answer unread.
    async fn open(
        &self,
        method: Method,
        url: &str,
        accept: &'static str,
        content: Content,
    ) -> Result<ReplyBody, Error> {
        // A server in this process may answer without any wait.
        tokio::task::consume_budget().await;
        let fence = self.0.fence.as_ref().filter(|_| method != Method::GET);
        let mut request = Request::builder()
            .method(&method)
            .uri(url)
            .header(ACCEPT, HeaderValue::from_static(accept))
            .header(USER_AGENT, self.0.user_agent.clone());
        if let Some(span) = trace::current() {
            request = request.header(trace::PARENT_HEADER, span.to_string());
        }
        // Only a watch heeds it.
        if trace::is_on() && method == Method::GET {
            request = request.header(trace::CAUSES_HEADER, HeaderValue::from_static("true"));
        }
        if let Some(token) = &self.0.token {
            request = request.header(AUTHORIZATION, token.header().await?);
        }
        if let Some(user) = &self.0.acting_as {
            request = request.header("impersonate-user", user.clone());
        }
        let request = match content {
            Some((content_type, body)) => request.header(CONTENT_TYPE, content_type).body(body.into()),
            None => request.body(RequestBody::empty()),
        };
        let request = request.map_err(|error| Error::Request(error.to_string()))?;
        // Last of all, so that no wait lies between the check and the sending.
        let response = match fence {
            // Boxed, so that a request with no fence is no larger for it.
            Some(fence) => Box::pin(fence.guard(self.0.transport.send(request)))
                .await
                .ok_or_else(|| Error::Transport("the Lease was not renewed in time".into()))?,
            None => self.0.transport.send(request).await,
        };
        meter::count_request(&method, response.as_ref().ok().map(Response::status));
        let response = response.map_err(Error::Transport)?;
        let (code, body) = (response.status(), response.into_body());
        if code.is_success() {
            return Ok(body);
        }
        if let (StatusCode::UNAUTHORIZED, Some(token)) = (code, &self.0.token) {
            token.discard().await;
        }
        Err(Error::refusal(code, &collect(body).await?))
    }
}

fn encode(patch: &serde_json::Value) -> Bytes {
    patch.to_string().into()
}

async fn collect(body: ReplyBody) -> Result<Bytes, Error> {
    // Boxed, since the compiler cannot otherwise prove that the caller's future can be sent.
    let whole: BoxFuture<'_, _> = Box::pin(Limited::new(body, MAX_REPLY).collect());
    Ok(whole.await.map_err(Error::Transport)?.to_bytes())
}

async fn within<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or(Err(Error::Timeout(REQUEST_TIMEOUT)))
}
