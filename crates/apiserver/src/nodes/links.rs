//! Making a proxied site's links to itself lead back through the proxy.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::outbound::Payload;

const LINK_ATTRIBUTES: [&str; 8] = ["action", "background", "cite", "data", "formaction", "href", "poster", "src"];
/// A longer tag is passed on as it is.
const MAX_TAG_BYTES: usize = 16 << 10;

/// Changes a redirect, and the links of a page that is not compressed. `prefix` is the proxy's path to the site.
pub(super) fn lead_back(reply: Response<Payload>, prefix: String, authority: &str) -> Response<Payload> {
    let (mut head, body) = reply.into_parts();
    let site = Site { prefix, origins: ["http", "https"].map(|scheme| format!("{scheme}://{authority}")) };
    if let Some(location) = head.headers.get_mut(LOCATION)
        && let Some(changed) = site.link(location.as_bytes()).and_then(|link| HeaderValue::from_bytes(&link).ok())
    {
        *location = changed;
    }
    let is_page = head.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    if !is_page || head.headers.contains_key(CONTENT_ENCODING) || head.status == StatusCode::PARTIAL_CONTENT {
        return Response::from_parts(head, body);
    }
    head.headers.remove(CONTENT_LENGTH);
    let mut page = Page { site, tag: Vec::new(), quote: None };
    let pieces = body.into_data_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
    let frames = pieces.map_ok(move |piece| match piece {
        Some(piece) => Frame::data(Bytes::from(page.feed(&piece))),
        None => Frame::data(std::mem::take(&mut page.tag).into()),
    });
    Response::from_parts(head, StreamBody::new(frames).boxed_unsync())
}

struct Site {
    prefix: String,
    origins: [String; 2],
}

impl Site {
    /// `None` for one that is relative, leads elsewhere, or leads through the proxy already.
    fn link(&self, link: &[u8]) -> Option<Vec<u8>> {
        let path = self.origins.iter().find_map(|origin| link.strip_prefix(origin.as_bytes())).unwrap_or(link);
        let is_own = path.starts_with(b"/") && !path.starts_with(b"//") && !path.starts_with(self.prefix.as_bytes());
        is_own.then(|| [self.prefix.as_bytes(), path].concat())
    }

    fn tag(&self, mut rest: &[u8], out: &mut Vec<u8>) {
        while let Some(equals) = memchr::memchr(b'=', rest) {
            let name = rest[..equals].trim_ascii_end().rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
            let after = rest[equals + 1..].trim_ascii_start();
            let quote = after.first().copied().filter(|byte| b"\"'".contains(byte));
            let value = &after[usize::from(quote.is_some())..];
            let ends = |&byte: &u8| quote.map_or(byte == b'>' || byte.is_ascii_whitespace(), |quote| byte == quote);
            let (text, later) = value.split_at(value.iter().position(ends).unwrap_or(value.len()));
            let is_link = LINK_ATTRIBUTES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()));
            out.extend_from_slice(&rest[..rest.len() - value.len()]);
            out.extend_from_slice(self.link(text).filter(|_| is_link).as_deref().unwrap_or(text));
            rest = later;
        }
        out.extend_from_slice(rest);
    }
}

/// HTML that arrives in pieces.
struct Page {
    site: Site,
    /// The tag that is being read, and the quote that is open in it.
    tag: Vec<u8>,
    quote: Option<u8>,
}

impl Page {
    fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(piece.len());
        for &byte in piece {
            if (self.tag.len() == 1 && !byte.is_ascii_alphabetic()) || self.tag.len() >= MAX_TAG_BYTES {
                out.append(&mut self.tag);
                self.quote = None;
            }
            if self.tag.is_empty() && byte != b'<' {
                out.push(byte);
                continue;
            }
            self.tag.push(byte);
            match (self.quote, byte) {
                (None, b'"' | b'\'') => self.quote = Some(byte),
                (None, b'>') => self.site.tag(&std::mem::take(&mut self.tag), &mut out),
                (quote, _) => self.quote = quote.filter(|quote| *quote != byte),
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rewrite(html: &[u8], cut: usize) -> String {
        let site = Site { prefix: "/P".into(), origins: ["http://pod:80".into(), "https://pod:80".into()] };
        let mut page = Page { site, tag: Vec::new(), quote: None };
        let (first, second) = html.split_at(cut.min(html.len()));
        String::from_utf8([page.feed(first), page.feed(second), page.tag].concat()).unwrap()
    }

    #[test]
    fn only_links_to_the_sites_own_root_change() {
        let html = r#"1 < 2 href="/no" <a title='>href=/no' HREF = "/a?b=/c"><img src=http://pod:80/d alt=/no>
            <a href=e><a href="//far/"><a href="/P/f"><a href='http://pod:8080/'><a"#;
        let expected = html.replace("\"/a?", "\"/P/a?").replace("http://pod:80/d", "/P/d");
        (0..html.len()).for_each(|cut| assert_eq!(rewrite(html.as_bytes(), cut), expected));
    }

    #[test]
    fn a_redirect_is_replaced() {
        let reply = Response::builder().header(LOCATION, "/a/").body(Payload::default()).unwrap();
        assert_eq!(Vec::from_iter(lead_back(reply, "/P".into(), "pod:80").headers().get_all(LOCATION)), ["/P/a/"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_but_the_prefix_is_ever_added(html in "(<a |>|href=|/|\"|'| |=|x){0,16}", cut in 0..40usize) {
            prop_assert_eq!(rewrite(html.as_bytes(), cut).replace("/P", ""), html);
        }
    }
}
