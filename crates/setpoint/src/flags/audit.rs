//! The flags of the audit log and the audit webhook.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use setpoint_apiserver::{Audit, AuditBatching, AuditDelivery, AuditRotation, ConfigError};

use super::values;
use crate::console;

/// The size of a log when `--audit-log-maxsize` is zero.
const USUAL_MIB: u32 = 100;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Audit")]
pub(crate) struct AuditFlags {
    /// The Policy that says what is recorded
    #[arg(long, value_name = "FILE")]
    audit_policy_file: Option<PathBuf>,
    /// Write events to this file, or with -, to standard output
    #[arg(long, value_name = "FILE")]
    audit_log_path: Option<PathBuf>,
    /// How an event is written
    #[arg(long, value_name = "FORMAT", default_value = "json", requires = "audit_log_path")]
    audit_log_format: Format,
    /// The size at which the file is set aside
    #[arg(long, value_name = "MIB", default_value_t = USUAL_MIB, requires = "audit_log_path")]
    audit_log_maxsize: u32,
    /// How many such files are kept; 0 keeps all
    #[arg(long, value_name = "N", default_value_t = 0, requires = "audit_log_path")]
    audit_log_maxbackup: usize,
    /// How long they are kept; 0 keeps them for good
    #[arg(long, value_name = "DAYS", default_value_t = 0, requires = "audit_log_path")]
    audit_log_maxage: u32,
    /// Compress them with gzip
    #[arg(long, action = ArgAction::Set, default_value_t = false, requires = "audit_log_path")]
    audit_log_compress: bool,
    #[command(flatten)]
    log: LogDelivery,
    /// Send events to the server in this kubeconfig
    #[arg(long, value_name = "FILE")]
    audit_webhook_config_file: Option<PathBuf>,
    /// The pause before a batch that failed is sent again
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "10s")]
    #[arg(requires = "audit_webhook_config_file")]
    audit_webhook_initial_backoff: Duration,
    #[command(flatten)]
    webhook: WebhookDelivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Json,
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Requests do not wait for their events
    Batch,
    /// They do
    Blocking,
    /// They also fail if their arrival cannot be recorded
    BlockingStrict,
}

/// The log and the webhook have the same flags, under other names and with other defaults. Only `--help` shows all.
macro_rules! delivery_flags {
    ($name:ident, $prefix:literal, $needs:literal, $mode:literal, $size:literal, $wait:literal, $throttle:literal) => {
        delivery_flags! { @each $name, $prefix, $needs;
            /// Whether requests wait for their events
            mode: Mode = "mode", $mode;
            /// In batch mode, how many events may wait before further ones are dropped
            buffer_size: NonZeroUsize = "batch-buffer-size", "10000";
            /// In batch mode, the most events in a batch
            max_size: NonZeroUsize = "batch-max-size", $size;
            /// In batch mode, how long an event waits for others
            #[arg(value_parser = values::duration)]
            max_wait: Duration = "batch-max-wait", $wait;
            /// In batch mode, limit the rate of batches
            is_throttled: bool = "batch-throttle-enable", $throttle;
            /// That rate, per second
            #[arg(value_parser = gap)]
            gap: Duration = "batch-throttle-qps", "10";
            /// How many batches may go at once despite it
            burst: u32 = "batch-throttle-burst", "15";
            /// Limit the size of events and batches
            truncates: bool = "truncate-enabled", "false";
            /// With that, an event of more bytes loses its objects
            max_event_bytes: usize = "truncate-max-event-size", "102400";
            /// With that, the most bytes in a batch
            max_batch_bytes: usize = "truncate-max-batch-size", "10485760";
            /// The events' version
            #[arg(value_parser = ["audit.k8s.io/v1"])]
            _version: String = "version", "audit.k8s.io/v1";
        }
    };
    (@each $name:ident, $prefix:literal, $needs:literal;
     $($(#[$more:meta])* $field:ident: $kind:ty = $flag:literal, $default:literal;)*) => {
        #[derive(Clone, Debug, Args)]
        struct $name {$(
            $(#[$more])*
            #[arg(id = concat!($prefix, $flag), long = concat!($prefix, $flag), value_name = "VALUE")]
            #[arg(action = ArgAction::Set, default_value = $default, requires = $needs, hide_short_help = true)]
            $field: $kind,
        )*}

        impl $name {
            fn settings(&self) -> AuditDelivery {
                let limit = |bytes| if self.truncates { bytes } else { usize::MAX };
                AuditDelivery {
                    batching: (self.mode == Mode::Batch).then(|| AuditBatching {
                        buffer_size: self.buffer_size.get(),
                        max_size: self.max_size.get(),
                        max_wait: self.max_wait,
                        throttle: self.is_throttled.then_some((self.gap, self.burst)),
                    }),
                    is_strict: self.mode == Mode::BlockingStrict,
                    max_event_bytes: limit(self.max_event_bytes),
                    max_batch_bytes: limit(self.max_batch_bytes),
                }
            }
        }
    };
}

delivery_flags!(LogDelivery, "audit-log-", "audit_log_path", "blocking", "1", "1ms", "false");
delivery_flags!(WebhookDelivery, "audit-webhook-", "audit_webhook_config_file", "batch", "400", "30s", "true");

/// The time between batches at a rate.
fn gap(rate: &str) -> Result<Duration, &'static str> {
    let gap = Duration::try_from_secs_f64(values::rate(rate)?.recip()).ok();
    gap.filter(|gap| *gap <= DAY).ok_or("use a rate of at least one a day")
}

impl AuditFlags {
    pub(crate) fn config(&self) -> Result<Audit, ConfigError> {
        let outputs = [
            ("--audit-log-path", &self.audit_log_path),
            ("--audit-webhook-config-file", &self.audit_webhook_config_file),
        ];
        let outputs = Vec::from_iter(outputs.into_iter().filter(|(_, path)| path.is_some()).map(|(flag, _)| flag));
        let Some(policy) = &self.audit_policy_file else {
            for flag in outputs {
                console::warn(format_args!("ignoring {flag}: without --audit-policy-file nothing is recorded"));
            }
            return Ok(Audit::default());
        };
        let mut audit = Audit::from_policy(policy)?;
        if outputs.is_empty() {
            console::warn("ignoring --audit-policy-file: give --audit-log-path or --audit-webhook-config-file too");
        }
        if let Some(path) = &self.audit_webhook_config_file {
            audit.add_webhook(path, self.audit_webhook_initial_backoff, self.webhook.settings())?;
        }
        if let Some(path) = &self.audit_log_path {
            let rotation = AuditRotation {
                max_bytes: u64::from(if self.audit_log_maxsize == 0 { USUAL_MIB } else { self.audit_log_maxsize })
                    << 20,
                max_backups: Some(self.audit_log_maxbackup).filter(|count| *count > 0),
                max_age: Some(DAY * self.audit_log_maxage).filter(|age| !age.is_zero()),
                compress: self.audit_log_compress,
            };
            audit.add_log(path, self.audit_log_format == Format::Legacy, rotation, self.log.settings())?;
        }
        Ok(audit)
    }
}
