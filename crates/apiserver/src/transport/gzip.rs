//! Compressing large replies for the clients that ask for it.
//!
//! A peer on loopback is treated like any other, since it may be the near end of a tunnel. A client that would rather
//! save the work sends no `Accept-Encoding`, and the roles inside the process never come this way.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::{Stream, StreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use http::{HeaderMap, HeaderValue};
use http_body::Body as _;

use crate::aggregation::proxy::Relayed;
use crate::error::ApiError;
use crate::{Body, Response};

/// As in Kubernetes, replies up to this size are not worth it.
const SMALL: usize = 128 << 10;
/// Other tasks get a turn after this much input.
const STEP: usize = 64 << 10;

pub(super) fn is_accepted(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|clause| {
        let mut parts = clause.split(';').map(str::trim);
        parts.next().is_some_and(|name| name.eq_ignore_ascii_case("gzip"))
            && !parts.any(|part| part.strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0)))
    })
}

/// Leaves a watch alone, whose events must not wait in a compressor.
pub(super) async fn compress(response: Response) -> Response {
    if response.extensions().get::<Relayed>().is_some() {
        return response;
    }
    if response.body().is_endless() || response.body().size_hint().upper().is_some_and(|size| size <= SMALL as u64) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let (mut rest, mut first, mut length) = (body.into_chunks().fuse(), Vec::new(), 0);
    while length <= SMALL
        && first.last().is_none_or(Result::is_ok)
        && let Some(chunk) = rest.next().await
    {
        length += chunk.as_ref().map_or(0, Bytes::len);
        first.push(chunk);
    }
    let chunks = stream::iter(first).chain(rest);
    if length <= SMALL {
        return Response::from_parts(head, Body::chunks(chunks));
    }
    head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    Response::from_parts(head, Body::chunks(deflate(chunks)))
}

fn deflate(chunks: impl Stream<Item = Result<Bytes, ApiError>> + Unpin) -> impl Stream<Item = Result<Bytes, ApiError>> {
    let failed = |cause: io::Error| ApiError::internal(format_args!("cannot compress the reply: {cause}"));
    let start = Some((chunks, Bytes::new(), GzEncoder::new(Vec::new(), Compression::fast())));
    stream::try_unfold(start, move |state| async move {
        let Some((mut chunks, mut input, mut encoder)) = state else { return Ok(None) };
        while encoder.get_ref().len() < STEP {
            if input.is_empty() {
                match chunks.next().await {
                    Some(chunk) => input = chunk?,
                    None => return Ok(Some((encoder.finish().map_err(failed)?.into(), None))),
                }
            }
            encoder.write_all(&input.split_to(input.len().min(STEP))).map_err(failed)?;
            tokio::task::yield_now().await;
        }
        Ok(Some((std::mem::take(encoder.get_mut()).into(), Some((chunks, input, encoder)))))
    })
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use http_body_util::BodyExt;

    use super::*;
    use crate::media::JSON;

    #[test]
    fn a_client_must_name_gzip_and_not_rule_it_out() {
        for (value, expected) in [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip; q=0", false), ("identity", false)] {
            let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(value))]);
            assert_eq!(is_accepted(&headers), expected, "{value}");
        }
    }

    #[tokio::test]
    async fn only_large_replies_that_end_are_compressed_and_all_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [0, SMALL, SMALL + 1, 5 * SMALL] {
            let text = String::from_iter((0..length).map(|_| random.alphanumeric()));
            let chunks =
                || stream::iter(Vec::from_iter(text.as_bytes().chunks(50_000).map(|it| Ok(it.to_vec().into()))));
            for body in [Body::whole(text.clone()), Body::chunks(chunks()), Body::endless(chunks())] {
                let expected = length > SMALL && !body.is_endless();
                let (head, body) = compress(body.reply(StatusCode::OK, JSON)).await.into_parts();
                assert_eq!(head.headers.contains_key(CONTENT_ENCODING), expected, "{length}");
                let sent = body.collect().await.unwrap().to_bytes();
                let read = match expected {
                    true => io::read_to_string(flate2::read::GzDecoder::new(&*sent)),
                    false => io::read_to_string(&*sent),
                };
                assert!(read.unwrap() == text, "{length}");
            }
        }
    }

    #[tokio::test]
    async fn a_reply_that_breaks_off_is_not_passed_off_as_whole() {
        for length in [1, 2 * SMALL] {
            let body = Body::chunks(stream::iter([Ok(vec![0; length].into()), Err(ApiError::internal("broken"))]));
            assert!(compress(body.reply(StatusCode::OK, JSON)).await.into_body().collect().await.is_err());
        }
    }
}
