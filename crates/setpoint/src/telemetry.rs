//! Turns tracing on, as `--tracing-config-file` or else OpenTelemetry's usual variables ask.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use http::{HeaderMap, HeaderName, HeaderValue};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use setpoint_telemetry::trace::{self, Collector, Exporter, Protocol};

use crate::flags::{CommandLine, LogFormat};
use crate::{console, files};

const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
const MILLION: u32 = 1_000_000;
/// The exporter's settings that are only warned about.
const UNREAD: [&str; 4] = ["CLIENT_CERTIFICATE", "CLIENT_KEY", "COMPRESSION", "TIMEOUT"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum TracingError {
    #[error("cannot use --tracing-config-file {0}: {1}\n  Correct that, and start again.")]
    File(PathBuf, String),
    #[error("cannot use {0}: {1}")]
    Variable(String, String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TracingConfiguration {
    api_version: String,
    kind: String,
    endpoint: Option<String>,
    sampling_rate_per_million: Option<u32>,
}

/// The variables that begin with `OTEL_` and are not empty.
struct Environment(BTreeMap<String, String>);

/// Where spans go, and the share of new traces that do.
type Plan = (Collector, f64);

/// A mistake in the environment is only warned about, since that may be meant for another program.
pub(crate) fn start(line: &CommandLine) -> Result<Option<Exporter>, TracingError> {
    if !line.runs_roles {
        return Ok(None);
    }
    let environment = Environment::of_process();
    let plan = match &line.tracing_config_file {
        Some(path) => Some(environment.with_file(path)?),
        None => environment.alone().unwrap_or_else(|error| {
            console::warn(format_args!("tracing is off: {error}"));
            None
        }),
    };
    if plan.is_none() && line.logging_format != LogFormat::Json {
        return Ok(None);
    }
    for (name, _) in UNREAD.iter().filter_map(|name| environment.exporters(name)).filter(|_| plan.is_some()) {
        console::warn(format_args!("ignoring {name}: it is not built"));
    }
    let (collector, share) = plan.unzip();
    Ok(trace::start(collector, share.unwrap_or_default()))
}

/// Gives the collector's URL and the share.
fn read_file(text: &[u8]) -> Result<(String, f64), String> {
    let mut documents = setpoint_schema::yaml::documents(text).map_err(|cause| cause.to_string())?;
    let document = documents.pop().filter(|_| documents.is_empty()).ok_or("it must hold one document")?;
    let file: TracingConfiguration = serde_path_to_error::deserialize(document).map_err(|cause| cause.to_string())?;
    let version = file.api_version.strip_prefix("apiserver.config.k8s.io/");
    if file.kind != "TracingConfiguration" || !version.is_some_and(|version| VERSIONS.contains(&version)) {
        return Err("it must be a TracingConfiguration of apiserver.config.k8s.io/v1".into());
    }
    let rate = Some(file.sampling_rate_per_million.unwrap_or(0)).filter(|rate| *rate <= MILLION);
    let rate = rate.ok_or("samplingRatePerMillion: it must be at most 1000000")?;
    let endpoint = file.endpoint.unwrap_or("localhost:4317".into());
    let url = match endpoint.trim_start_matches("dns:///") {
        socket if socket.starts_with("unix") && socket.contains(":/") => {
            return Err("endpoint: it must be over TCP".into());
        }
        url if url.contains("://") => url.into(),
        address => format!("http://{address}"),
    };
    Ok((url, f64::from(rate) / f64::from(MILLION)))
}

impl Environment {
    fn of_process() -> Self {
        let all = std::env::vars_os().filter_map(|(name, it)| Some((name.into_string().ok()?, it.into_string().ok()?)));
        Self(all.filter(|(name, value)| name.starts_with("OTEL_") && !value.is_empty()).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim())
    }

    /// The name and value of a setting of the exporter. That for traces comes before that for all signals.
    fn exporters(&self, setting: &str) -> Option<(String, &str)> {
        let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
        names.into_iter().find_map(|name| self.get(&name).map(|value| (name, value)))
    }

    fn with_file(&self, path: &Path) -> Result<Plan, TracingError> {
        let wrong = |why: String| TracingError::File(path.into(), console::inert(&why));
        let text = files::read(path).map_err(|cause| wrong(cause.to_string()))?;
        let (url, share) = read_file(&text).map_err(wrong)?;
        let collector = Collector::new(&url, Protocol::Grpc, self.authorities()?);
        Ok((self.equip(collector.map_err(|cause| wrong(format!("endpoint: {cause}")))?)?, share))
    }

    fn alone(&self) -> Result<Option<Plan>, TracingError> {
        let is_off = self.get("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"))
            || self.get("OTEL_TRACES_EXPORTER").is_some_and(|all| !all.split(',').any(|it| it.trim() == "otlp"));
        let Some((name, url)) = self.exporters("ENDPOINT").filter(|_| !is_off) else { return Ok(None) };
        let protocol = match self.exporters("PROTOCOL") {
            None | Some((_, "http/protobuf")) => Protocol::Http,
            Some((_, "grpc")) => Protocol::Grpc,
            Some((name, _)) => return Err(wrong(&name, "it must be grpc or http/protobuf")),
        };
        let is_base = protocol == Protocol::Http && !name.contains("TRACES");
        let url = if is_base { format!("{}/v1/traces", url.trim_end_matches('/')) } else { url.into() };
        let collector = Collector::new(&url, protocol, self.authorities()?).map_err(|cause| wrong(&name, cause))?;
        Ok(Some((self.equip(collector)?, self.share()?)))
    }

    /// A span always follows its parent, or traces would have holes.
    fn share(&self) -> Result<f64, TracingError> {
        const ARGUMENT: &str = "OTEL_TRACES_SAMPLER_ARG";
        match self.get("OTEL_TRACES_SAMPLER").map(|name| name.trim_start_matches("parentbased_")) {
            None | Some("always_on") => Ok(1.0),
            Some("always_off") => Ok(0.0),
            Some("traceidratio") => {
                let share = self.get(ARGUMENT).unwrap_or("1").parse().ok().filter(|it| (0.0..=1.0).contains(it));
                share.ok_or_else(|| wrong(ARGUMENT, "it must be a number from 0 to 1"))
            }
            Some(_) => Err(wrong("OTEL_TRACES_SAMPLER", "it must be always_on, always_off or traceidratio")),
        }
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>, TracingError> {
        let Some((name, path)) = self.exporters("CERTIFICATE") else { return Ok(Vec::new()) };
        let text = files::read(Path::new(path)).map_err(|cause| wrong(&name, cause))?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let all = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok();
        all.filter(|all| !all.is_empty()).ok_or_else(|| wrong(&name, "the file holds no PEM certificate"))
    }

    fn equip(&self, collector: Collector) -> Result<Collector, TracingError> {
        let mut headers = HeaderMap::new();
        if let Some((name, text)) = self.exporters("HEADERS") {
            for (key, value) in pairs(&name, text)? {
                let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
                headers.extend([header.ok_or_else(|| wrong(&name, "it holds what no header can"))?]);
            }
        }
        const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let own = [("service.name", "setpoint"), ("service.version", env!("CARGO_PKG_VERSION"))];
        let mut resource = BTreeMap::from(own.map(|(key, value)| (key.into(), value.into())));
        resource.extend(pairs(ATTRIBUTES, self.get(ATTRIBUTES).unwrap_or_default())?);
        resource.extend(self.get("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name.into())));
        Ok(collector.with_headers(headers).with_resource(resource))
    }
}

/// Of `key=value,key=value`, with values percent-encoded. An error does not repeat them, since they may be secret.
fn pairs(variable: &str, text: &str) -> Result<Vec<(String, String)>, TracingError> {
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').ok_or_else(|| wrong(variable, "each item must be key=value"))?;
        Ok((key.trim().into(), percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into()))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}

fn wrong(variable: &str, why: impl ToString) -> TracingError {
    TracingError::Variable(variable.into(), why.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: TracingConfiguration\n";

    #[test]
    fn a_file_reads_as_kubernetes_reads_it_however_it_was_saved() {
        assert_eq!(read_file(HEAD.as_bytes()), Ok(("http://localhost:4317".into(), 0.0)));
        let text = format!("\u{feff}---\n{HEAD}endpoint: dns:///otel:1\nsamplingRatePerMillion: 500000\n---\n");
        assert_eq!(read_file(text.replace('\n', "\r\n").as_bytes()), Ok(("http://otel:1".into(), 0.5)));
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (more, named) in [
            ("samplingRatePerMillion: 1000001", "samplingRatePerMillion"),
            ("samplingRatePerMillion: -1", "samplingRatePerMillion"),
            ("endpoit: a:1", "endpoit"),
            ("endpoint: unix:///otel.sock", "TCP"),
            ("---\na: b", "one document"),
        ] {
            assert!(read_file(format!("{HEAD}{more}").as_bytes()).unwrap_err().contains(named), "{more}");
        }
        assert!(read_file(HEAD.replace("/v1", "/v2").as_bytes()).is_err());
    }

    #[tokio::test]
    async fn the_environment_gives_a_share_or_names_its_mistake() {
        let share = |more: &str| {
            let text = format!("EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 {more}");
            let all = text
                .split(' ')
                .filter_map(|it| it.split_once('='))
                .map(|(name, it)| (format!("OTEL_{name}"), it.into()));
            Environment(all.collect())
                .alone()
                .map(|plan| plan.map(|(_, share)| share))
                .map_err(|error| error.to_string())
        };
        assert_eq!(share(""), Ok(Some(1.0)));
        assert_eq!(share("TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG=0.25"), Ok(Some(0.25)));
        assert_eq!([share("SDK_DISABLED=TRUE"), share("TRACES_EXPORTER=none")], [Ok(None), Ok(None)]);
        for wrong in [
            "EXPORTER_OTLP_PROTOCOL=http/json",
            "EXPORTER_OTLP_TRACES_ENDPOINT=http://ann:secret@a",
            "EXPORTER_OTLP_HEADERS=key=secret%0Amore",
            "EXPORTER_OTLP_HEADERS=secret",
            "EXPORTER_OTLP_CERTIFICATE=/dev/null",
            "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio",
        ] {
            let error = share(wrong).unwrap_err();
            assert!(error.contains(wrong.split('=').next().unwrap()) && !error.contains("secret"), "{error}");
        }
    }
}
