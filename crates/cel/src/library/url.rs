//! URLs: absolute ones, and absolute paths.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::strings;
use crate::Value;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::{Entries, Opaque};

/// What is escaped in a path that was not validly escaped already.
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

#[derive(Debug, Default, PartialEq)]
pub struct Url {
    scheme: String,
    user: String,
    host: String,
    path: String,
    query: String,
    /// The fragment, and the body of a URL such as `mailto:someone`. No function shows them, but `==` does.
    others: [String; 2],
}

fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

fn is_well_escaped(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|after| after.get(..2).is_some_and(|code| code.bytes().all(|byte| byte.is_ascii_hexdigit())))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_host(host: &str) -> bool {
    let ends_well = match host.strip_prefix('[') {
        Some(inside) => inside.rsplit_once(']').is_some_and(|(address, after)| {
            address.split("%25").next().is_some_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok())
                && (after.is_empty() || after.strip_prefix(':').is_some_and(is_port))
        }),
        None => host.rsplit_once(':').is_none_or(|(_, port)| is_port(port)),
    };
    // Only a percent sign and what is outside ASCII may be escaped.
    let needed = |after: &str| after.starts_with("25") || after.starts_with(|digit| digit >= '8');
    let ascii: String = host.chars().filter(char::is_ascii).collect();
    ends_well
        && is_made_of(&ascii, "-_.~!$&'()*+,;=:[]<>\"%")
        && is_well_escaped(host)
        && host.split('%').skip(1).all(needed)
}

/// Whether `text` could be the target of an HTTP request.
pub(super) fn is_request_target(text: &str) -> bool {
    Url::parse(text, true).is_some()
}

impl Url {
    pub(crate) fn len(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query]
            .into_iter()
            .chain(&self.others)
            .map(String::len)
            .sum()
    }

    /// Takes a `#` for an ordinary character. In a request's target, `//` starts a host only after a scheme.
    fn parse(text: &str, is_target: bool) -> Option<Self> {
        if text.contains(|letter: char| letter.is_ascii_control()) {
            return None;
        }
        let is_scheme =
            |scheme: &str| scheme.starts_with(|letter: char| letter.is_ascii_alphabetic()) && is_made_of(scheme, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", text));
        let (mut path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), query: query.into(), ..Self::default() };
        if !path.starts_with('/') && text != "*" {
            url.others[1] = path.into();
            return (!scheme.is_empty()).then_some(url);
        }
        if let Some(rest) =
            path.strip_prefix("//").filter(|rest| !scheme.is_empty() || !(is_target || rest.starts_with('/')))
        {
            let authority;
            (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
            if !(is_host(host) && is_made_of(user, "-._:~!$&'()*+,;=%@") && is_well_escaped(user)) {
                return None;
            }
            (url.user, url.host) = (user.into(), percent_decode_str(host).decode_utf8_lossy().into());
        }
        url.path = match is_made_of(path, "-_.~!$&'()*+,;=:@[]%/") {
            true => path.into(),
            false => percent_encode(&percent_decode_str(path).collect::<Vec<_>>(), PATH).to_string(),
        };
        is_well_escaped(path).then_some(url)
    }

    fn parse_with_fragment(text: &str) -> Option<Self> {
        let (before, fragment) = text.split_once('#').unwrap_or((text, ""));
        let mut url = Self::parse(before, false).filter(|_| is_request_target(text) && is_well_escaped(fragment))?;
        url.others[0] = fragment.into();
        Some(url)
    }

    fn name_and_port(&self) -> (&str, &str) {
        let (name, port) = self.host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((&self.host, ""));
        (name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name), port)
    }

    fn query<'a>(&self, meter: &mut Meter) -> Outcome<Value<'a>> {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for pair in
            self.query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(';') && is_well_escaped(pair))
        {
            meter.work(128 + pair.len())?;
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            values.entry(decode(key)).or_default().push(decode(value));
        }
        let mut map = Entries::default();
        for (key, values) in values {
            map.insert(Value::copy(&key, meter)?, strings(values.iter(), meter)?, meter)?;
        }
        map.finish().map(Value::Map)
    }
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let [argument] = arguments else { return Err(EvalError::NoOverload) };
    meter.work(256 + 3 * argument.weight())?;
    let part = match (name, argument.as_str(), argument.as_opaque()) {
        ("isURL", Some(text), _) => return Ok(Value::Bool(is_request_target(text))),
        ("url", Some(text), _) => {
            let url =
                Url::parse_with_fragment(text).ok_or_else(|| EvalError::about("not an absolute URL or path", text))?;
            return Ok(Opaque::Url(url.into()).into());
        }
        (_, _, Some(Opaque::Url(url))) => match name {
            "getScheme" => &url.scheme,
            "getHost" => &url.host,
            "getHostname" => url.name_and_port().0,
            "getPort" => url.name_and_port().1,
            "getEscapedPath" => &url.path,
            "getQuery" => return url.query(meter),
            _ => return Err(EvalError::NoOverload),
        },
        _ => return Err(EvalError::NoOverload),
    };
    Value::copy(part, meter)
}
