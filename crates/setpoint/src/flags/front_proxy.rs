//! The flags that say which proxies may name a request's user.

use std::path::PathBuf;

use clap::Args;
use setpoint_apiserver::{ConfigError, FrontProxy};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Front proxies")]
#[group(skip)]
pub(super) struct RequestHeaders {
    /// Believe the identity headers of clients whose certificates come from the authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    requestheader_client_ca_file: Option<PathBuf>,
    /// The common names that such a certificate may have [default: any]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    requestheader_allowed_names: Vec<String>,
    /// Headers that name the user, such as X-Remote-User
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = header)]
    requestheader_username_headers: Vec<String>,
    /// Headers that give the user's uid, such as X-Remote-Uid
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = header)]
    requestheader_uid_headers: Vec<String>,
    /// Headers that give the user's groups, such as X-Remote-Group
    #[arg(long, value_name = "HEADERS", value_delimiter = ',', value_parser = header)]
    requestheader_group_headers: Vec<String>,
    /// How the names of headers with extra values start, such as X-Remote-Extra-
    #[arg(long, value_name = "PREFIXES", value_delimiter = ',', value_parser = header)]
    requestheader_extra_headers_prefix: Vec<String>,
}

impl RequestHeaders {
    pub(super) fn config(&self) -> Result<FrontProxy, ConfigError> {
        let proxy = FrontProxy {
            authorities: String::new(),
            allowed_names: list(&self.requestheader_allowed_names),
            username_headers: list(&self.requestheader_username_headers),
            uid_headers: list(&self.requestheader_uid_headers),
            group_headers: list(&self.requestheader_group_headers),
            extra_prefixes: list(&self.requestheader_extra_headers_prefix),
        };
        match &self.requestheader_client_ca_file {
            Some(path) => proxy.trusting(path),
            None => Ok(proxy),
        }
    }
}

/// `--flag=` is an empty list.
fn list(items: &[String]) -> Vec<String> {
    if items == [""] { Vec::new() } else { items.into() }
}

fn header(text: &str) -> Result<String, &'static str> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte));
    if is_name { Ok(text.into()) } else { Err("a header's name looks like X-Remote-User") }
}
