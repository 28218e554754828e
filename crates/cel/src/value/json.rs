//! Writing a value as JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value as Json;

use super::{List, Map, Opaque, Value, whole};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

/// What a value or a key counts for, apart from its text.
const OVERHEAD: usize = size_of::<Json>();

/// About how many bytes a copy of `json` takes.
pub fn bulk(json: &Json) -> usize {
    let inner = match json {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(bulk).sum(),
        Json::Object(fields) => fields.iter().map(|(key, value)| OVERHEAD + key.len() + bulk(value)).sum(),
        _ => 0,
    };
    OVERHEAD + inner
}

impl Value<'_> {
    /// The value as Kubernetes writes it: bytes in base64, a timestamp or a duration as text. `omit()` and an empty
    /// optional give `None`, and are left out of lists and maps. Its [`bulk`] comes out of `room`, or it is too costly.
    pub fn to_json(&self, room: &mut usize) -> Result<Option<Json>, EvalError> {
        let mut meter = Meter::within(Some(*room as u64));
        let json = self.write(&mut meter);
        *room = room.saturating_sub(usize::try_from(meter.work_done()).unwrap_or(usize::MAX));
        json
    }

    pub(crate) fn write(&self, meter: &mut Meter) -> Outcome<Option<Json>> {
        meter.work(OVERHEAD + self.weight())?;
        Ok(Some(match self {
            Self::Null => Json::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(number) => (*number).into(),
            Self::Uint(number) => (*number).into(),
            // Without a fraction, it also suits a field of integers.
            Self::Double(number) if number.is_finite() => whole(*number).map_or((*number).into(), Json::from),
            Self::String(text) => (&**text).into(),
            Self::Bytes(bytes) => STANDARD.encode(bytes).into(),
            Self::Duration(nanos) => duration_text(*nanos).into(),
            Self::Timestamp(time) => time.to_string().into(),
            Self::Optional(inner) => return inner.as_ref().map_or(Ok(None), |inner| inner.write(meter)),
            Self::Opaque(opaque) if **opaque == Opaque::Omitted => return Ok(None),
            Self::List(List::Json(items, _)) => {
                meter.work(items.iter().map(bulk).sum())?;
                items.to_vec().into()
            }
            Self::Map(Map::Json(fields, _)) => {
                meter.work(fields.iter().map(|(key, value)| OVERHEAD + key.len() + bulk(value)).sum())?;
                Json::Object((*fields).clone())
            }
            Self::List(list) => {
                let items = list.to_vec(meter)?;
                items.iter().filter_map(|item| item.write(meter).transpose()).collect::<Outcome<_>>()?
            }
            Self::Map(map) => {
                let mut fields = serde_json::Map::new();
                for (key, value) in map.entries(meter)? {
                    let key = key.as_str().ok_or_else(|| EvalError::new("the keys of a JSON object are strings"))?;
                    meter.work(key.len())?;
                    fields.extend(value.write(meter)?.map(|value| (key.to_owned(), value)));
                }
                fields.into()
            }
            _ => return Err(EvalError::Failed(format!("JSON cannot hold this {}", self.type_name()))),
        }))
    }
}

/// As Go writes it, such as `1h30m0s` or `1.5ms`.
fn duration_text(nanos: i64) -> String {
    const SECOND: u64 = 1_000_000_000;
    let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs());
    let (hours, minutes) = (nanos / (3600 * SECOND), nanos / (60 * SECOND) % 60);
    let (unit, size) = match nanos {
        1..1_000 => ("ns", 1),
        1_000..1_000_000 => ("µs", 1_000),
        1_000_000..SECOND => ("ms", 1_000_000),
        _ => ("s", SECOND),
    };
    let rest = (nanos % (60 * SECOND)) as f64 / size as f64;
    match (hours, minutes) {
        (0, 0) => format!("{sign}{rest}{unit}"),
        (0, _) => format!("{sign}{minutes}m{rest}s"),
        _ => format!("{sign}{hours}h{minutes}m{rest}s"),
    }
}
