//! How long a request may take until its reply begins.

use std::time::Duration;

use jiff::fmt::friendly::SpanParser;

use crate::error::ApiError;

/// `text` is the `timeout` parameter, such as `1m30s`. Nothing, zero and less all stand for the `longest`.
pub(crate) fn parse(text: &str, longest: Duration) -> Result<Duration, ApiError> {
    if matches!(text, "" | "0") {
        return Ok(longest);
    }
    let asked = SpanParser::new().parse_duration(text).map_err(|_| {
        ApiError::bad_request(format_args!("timeout must be a duration such as 500ms or 1m30s, not {text:?}"))
    })?;
    Ok(if asked.is_positive() { asked.unsigned_abs().min(longest) } else { longest })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_secs(60);

    #[test]
    fn a_timeout_reads_as_go_writes_it() {
        for (text, micros) in [("32s", 32_000_000), ("0m1.5s", 1_500_000), ("1.5ms", 1500), ("7µs", 7)] {
            assert_eq!(parse(text, LONGEST).ok(), Some(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "0", "0s", "-1s", "1h0m0s"] {
            assert_eq!(parse(text, LONGEST).ok(), Some(LONGEST), "{text}");
        }
        assert!(["5", "soon", "1d"].iter().all(|text| parse(text, LONGEST).is_err()));
    }
}
