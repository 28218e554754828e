//! Named formats, as in `format.dns1123Label().validate(text)`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use setpoint_api::names::{self, NameRule};

use super::time::Timestamp;
use super::{strings, url};
use crate::Value;
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

enum Test {
    Name(NameRule),
    /// The start of a name, which may end in a dash.
    Prefix(NameRule),
    Other(fn(&str) -> bool),
}

const FORMATS: [(&str, Test); 13] = [
    ("dns1123Label", Test::Name(names::dns_label)),
    ("dns1123Subdomain", Test::Name(names::dns_subdomain)),
    ("dns1035Label", Test::Name(names::dns_1035_label)),
    ("qualifiedName", Test::Name(names::qualified_name)),
    ("labelValue", Test::Name(names::label_value)),
    ("dns1123LabelPrefix", Test::Prefix(names::dns_label)),
    ("dns1123SubdomainPrefix", Test::Prefix(names::dns_subdomain)),
    ("dns1035LabelPrefix", Test::Prefix(names::dns_1035_label)),
    ("uri", Test::Other(url::is_request_target)),
    ("uuid", Test::Other(is_uuid)),
    ("byte", Test::Other(|text| !text.is_empty() && STANDARD.decode(text).is_ok())),
    ("date", Test::Other(|text| Timestamp::parse_date(text).is_some())),
    ("datetime", Test::Other(|text| Timestamp::parse(&text.to_ascii_uppercase()).is_some())),
];

/// The dashes are optional.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = rest.strip_prefix('-').filter(|_| length != 8).unwrap_or(rest);
        let (digits, rest) = rest.split_at_checked(length)?;
        digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn problem(format: &str, text: &str) -> Option<String> {
    let checked = match FORMATS.iter().find(|(name, _)| *name == format)?.1 {
        Test::Other(accepts) => return (!accepts(text)).then(|| format!("must be in the format {format}")),
        Test::Prefix(rule) if text.len() > 1 && text.ends_with('-') => rule(&format!("{}a", &text[..text.len() - 1])),
        Test::Name(rule) | Test::Prefix(rule) => rule(text),
    };
    checked.err().map(|error| error.to_string())
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let named =
        |wanted: &str| FORMATS.iter().find(|(name, _)| *name == wanted).map(|(name, _)| Opaque::Format(name).into());
    match arguments {
        [] => name.strip_prefix("format.").and_then(named).ok_or(EvalError::NoOverload),
        [Value::String(wanted)] => Ok(Value::optional(named(wanted))),
        [format, Value::String(text)] if let Some(Opaque::Format(format)) = format.as_opaque() => {
            Ok(Value::optional(problem(format, text).map(|problem| strings([problem].iter(), meter)).transpose()?))
        }
        _ => Err(EvalError::NoOverload),
    }
}
