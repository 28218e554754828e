//! The API server's flags for how much it does at once, and for how long.

use std::time::Duration;

use clap::{ArgAction, Args};
use setpoint_apiserver::{ConfigError, Overload};

use super::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Overload")]
pub(crate) struct OverloadFlags {
    /// Share out the sum of the next two limits by FlowSchemas and priority levels
    #[arg(long, action = ArgAction::Set, default_value_t = Overload::default().priority_and_fairness)]
    enable_priority_and_fairness: bool,
    /// How many requests may read at once; without priority and fairness, 0 is no limit
    #[arg(long, value_name = "COUNT", default_value_t = Overload::default().max_reads)]
    max_requests_inflight: u32,
    /// How many requests may write at once; without priority and fairness, 0 is no limit
    #[arg(long, value_name = "COUNT", default_value_t = Overload::default().max_writes)]
    max_mutating_requests_inflight: u32,
    /// How long a request may take until its reply begins, and a client to read the reply
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "1m")]
    request_timeout: Duration,
    /// A watch that names no timeout lasts from this long to twice as long; 0 is no limit
    #[arg(long, value_name = "SECONDS", default_value_t = Overload::default().min_watch_timeout.as_secs())]
    min_request_timeout: u64,
    /// How many requests one HTTP/2 connection may have open; 0 is the default
    #[arg(long, value_name = "COUNT", default_value_t = Overload::default().max_streams)]
    http2_max_streams_per_connection: u32,
}

impl OverloadFlags {
    pub(super) fn config(&self) -> Result<Overload, ConfigError> {
        let max_streams = Some(self.http2_max_streams_per_connection).filter(|streams| *streams > 0);
        let settings = Overload {
            priority_and_fairness: self.enable_priority_and_fairness,
            max_reads: self.max_requests_inflight,
            max_writes: self.max_mutating_requests_inflight,
            request_timeout: self.request_timeout,
            min_watch_timeout: Duration::from_secs(self.min_request_timeout),
            max_streams: max_streams.unwrap_or(Overload::default().max_streams),
        };
        settings.checked()
    }
}
