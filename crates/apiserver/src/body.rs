//! The bodies of requests and replies.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use tokio_util::sync::CancellationToken;

use crate::error::ApiError;
use crate::{BoxError, Response};

/// Kubernetes' limit for a request's body.
const MAX_REQUEST: usize = 3 << 20;
/// How much of an unwanted body is read, and for how long, so that its sender gets to see the refusal.
const MAX_DISCARDED: (usize, Duration) = (16 << 20, Duration::from_secs(1));

/// The body of a reply.
pub struct Body(Content);

enum Content {
    Whole(Bytes),
    /// `endless` marks a watch.
    Chunks {
        chunks: BoxStream<'static, Result<Bytes, ApiError>>,
        endless: bool,
    },
}

impl Body {
    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(Content::Whole(bytes.into()))
    }

    pub(crate) fn chunks(chunks: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static) -> Self {
        Self(Content::Chunks { chunks: chunks.boxed(), endless: false })
    }

    pub(crate) fn endless(chunks: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static) -> Self {
        Self(Content::Chunks { chunks: chunks.boxed(), endless: true })
    }

    /// Whether it is a watch.
    pub(crate) fn is_endless(&self) -> bool {
        matches!(self.0, Content::Chunks { endless: true, .. })
    }

    pub(crate) fn into_chunks(self) -> BoxStream<'static, Result<Bytes, ApiError>> {
        match self.0 {
            Content::Whole(bytes) => futures_util::stream::iter([Ok(bytes)]).boxed(),
            Content::Chunks { chunks, .. } => chunks,
        }
    }

    /// Holds `kept` until the body is dropped. One that is whole already does not.
    pub(crate) fn keeping(self, kept: impl Send + 'static) -> Self {
        let Content::Chunks { chunks, endless } = self.0 else { return self };
        Self(Content::Chunks { chunks: chunks.inspect(move |_| _ = (&kept,)).boxed(), endless })
    }

    /// Ends a watch at `closing`. Any other body runs to its end.
    pub(crate) fn until(self, closing: CancellationToken) -> Self {
        match self.0 {
            Content::Chunks { chunks, endless: true } => Self::endless(chunks.take_until(closing.cancelled_owned())),
            other => Self(other),
        }
    }

    pub(crate) fn reply(self, code: StatusCode, content_type: &'static str) -> Response {
        let mut response = Response::new(self);
        *response.status_mut() = code;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.get_mut().0 {
            Content::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Content::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Content::Chunks { chunks, .. } => chunks.poll_next_unpin(context).map_ok(Frame::data).map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Content::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Chunks { .. } => SizeHint::default(),
        }
    }
}

/// The body of a request. It is read only once the caller is authorized.
pub(crate) struct RequestBody(Option<UnsyncBoxBody<Bytes, BoxError>>);

impl RequestBody {
    pub(crate) fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self((!body.is_end_stream()).then(|| body.map_err(Into::into).boxed_unsync()))
    }

    pub(crate) async fn read(&mut self) -> Result<Bytes, ApiError> {
        let too_large =
            || ApiError::too_large(format_args!("the request's body is over the limit of {MAX_REQUEST} bytes"));
        if self.announced() > MAX_REQUEST {
            return Err(too_large());
        }
        // Chunks are not kept, since a tiny one can hold on to a whole buffer of the connection.
        let (announced, mut whole) = (self.announced(), Vec::new());
        while let Some(chunk) = self.next().await {
            let chunk = chunk.map_err(|cause| ApiError::bad_request(format_args!("cannot read the body: {cause}")))?;
            if whole.len() + chunk.len() > MAX_REQUEST {
                return Err(too_large());
            }
            whole.reserve_exact(announced.saturating_sub(whole.len()));
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    }

    /// All that is left, to be passed on as it arrives. It has no limit, since none of it is held.
    pub(crate) fn take(&mut self) -> UnsyncBoxBody<Bytes, BoxError> {
        self.0.take().unwrap_or_default()
    }

    /// Reads what is left. Closing a connection with unread data resets it, which can destroy the reply on its way.
    pub(crate) async fn discard(mut self) {
        let (mut room, patience) = MAX_DISCARDED;
        if self.0.is_none() || self.announced() > room {
            return;
        }
        let drain = async {
            while let Some(Ok(chunk)) = self.next().await {
                let Some(left) = room.checked_sub(chunk.len()) else { break };
                room = left;
            }
        };
        let _ = tokio::time::timeout(patience, drain).await;
    }

    /// `None` if its sender did not say.
    pub(crate) fn length(&self) -> Option<usize> {
        self.0.as_ref().map_or(Some(0), |body| body.size_hint().exact()?.try_into().ok())
    }

    fn announced(&self) -> usize {
        self.0.as_ref().map_or(0, |body| body.size_hint().lower().try_into().unwrap_or(usize::MAX))
    }

    async fn next(&mut self) -> Option<Result<Bytes, BoxError>> {
        let frame = self.0.as_mut()?.frame().await;
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Some(frame?.map(|frame| frame.into_data().unwrap_or_default()))
    }
}
