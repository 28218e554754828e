//! How long a request may take until its reply begins.

use std::time::Duration;

use jiff::fmt::friendly::SpanParser;

use crate::error::ApiError;

/// The `timeout` parameter can only shorten it.
pub(crate) const LONGEST: Duration = Duration::from_secs(60);

/// `text` is the `timeout` parameter, such as `1m30s`. Nothing, zero and less all stand for the longest.
pub(crate) fn parse(text: &str) -> Result<Duration, ApiError> {
    if matches!(text, "" | "0") {
        return Ok(LONGEST);
    }
    let asked = SpanParser::new().parse_duration(text).map_err(|_| {
        ApiError::bad_request(format_args!("timeout must be a duration such as 500ms or 1m30s, not {text:?}"))
    })?;
    Ok(if asked.is_positive() { asked.unsigned_abs().min(LONGEST) } else { LONGEST })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_reads_as_go_writes_it() {
        for (text, micros) in [("32s", 32_000_000), ("0m1.5s", 1_500_000), ("1.5ms", 1500), ("7µs", 7)] {
            assert_eq!(parse(text).ok(), Some(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "0", "0s", "-1s", "1h0m0s"] {
            assert_eq!(parse(text).ok(), Some(LONGEST), "{text}");
        }
        assert!(["5", "soon", "1d"].iter().all(|text| parse(text).is_err()));
    }
}
