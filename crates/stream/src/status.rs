//! The two small JSON messages of a command: how it ended, and the terminal's size.

use serde_json::{Value, json};
use setpoint_runtime::TerminalSize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;

use crate::{Error, invalid};

const MAX_SIZE_BYTES: usize = 1024;

/// An exit code, or why the command could not be run.
pub type Outcome = Result<i32, String>;

/// From version 4 on it is a Status. Before that it is a text, and only for a failure.
pub(crate) fn encode(outcome: &Outcome, is_structured: bool) -> Vec<u8> {
    let mut status = match outcome {
        Ok(0) => json!({"status": "Success"}),
        Ok(code) => json!({
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(why) => json!({"status": "Failure", "reason": "InternalError", "code": 500, "message": why}),
    };
    status["metadata"] = json!({});
    if is_structured { status.to_string().into() } else { status["message"].as_str().unwrap_or_default().into() }
}

pub(crate) fn decode(message: &[u8]) -> Result<i32, Error> {
    if message.is_empty() {
        return Err(invalid("the connection ended before the command did").into());
    }
    let status: Value = serde_json::from_slice(message).map_err(invalid)?;
    if status["status"] == "Success" {
        return Ok(0);
    }
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let code = causes.find(|cause| cause["reason"] == "ExitCode").and_then(|it| it["message"].as_str()?.parse().ok());
    code.ok_or_else(|| Error::Remote(status["message"].as_str().unwrap_or("the command failed").into()))
}

pub(crate) fn encode_size((columns, rows): TerminalSize) -> String {
    format!("{}\n", json!({"Width": columns, "Height": rows}))
}

/// Passes sizes on until the input ends or makes no sense. They need not come one to a message or a line.
pub(crate) async fn read_sizes(mut input: impl AsyncRead + Unpin, sizes: mpsc::Sender<TerminalSize>) {
    let mut unread = Vec::new();
    while unread.len() < MAX_SIZE_BYTES && input.read_buf(&mut unread).await.is_ok_and(|count| count > 0) {
        let mut values = serde_json::Deserializer::from_slice(&unread).into_iter::<Value>();
        while let Some(Ok(value)) = values.next() {
            // Go reads names in any case, and clients rely on it.
            let field = |name| {
                let (_, number) = value.as_object()?.iter().find(|(given, _)| given.eq_ignore_ascii_case(name))?;
                u16::try_from(number.as_u64()?).ok()
            };
            if let Some(size) = field("width").zip(field("height")) {
                let _ = sizes.send(size).await;
            }
        }
        let used = values.byte_offset();
        unread.drain(..used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outcome_comes_back_from_its_status() {
        for outcome in [Ok(0), Ok(7), Ok(-1), Err("no \"such\" program".to_owned())] {
            assert_eq!(decode(&encode(&outcome, true)).map_err(|error| error.to_string()), outcome);
        }
        assert!(decode(b"").is_err() && decode(b"[]").is_err());
        assert_eq!([encode(&Ok(0), false), encode(&Err("why".into()), false)], [&b""[..], b"why"]);
    }

    #[tokio::test]
    async fn sizes_are_read_wherever_they_are_cut() {
        let text = br#"{"Width":80,"Height":24}{"Width":1e9,"Height":1} {"height":2,"width":3}"#;
        for cut in 0..text.len() {
            let (sender, mut sizes) = mpsc::channel(9);
            read_sizes(AsyncReadExt::chain(&text[..cut], &text[cut..]), sender).await;
            assert_eq!(
                [sizes.recv().await, sizes.recv().await, sizes.recv().await],
                [Some((80, 24)), Some((3, 2)), None]
            );
        }
    }
}
