//! The flags for tokens, and for callers without credentials.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use setpoint_apiserver::{ConfigError, TokenFile};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Authentication")]
pub(crate) struct Authentication {
    /// Let callers without credentials read health and version
    #[arg(long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) anonymous_auth: bool,
    /// Accept the tokens in this CSV file, whose lines are: token,user,uid,"group,group"
    #[arg(long, value_name = "FILE")]
    token_auth_file: Option<PathBuf>,
}

impl Authentication {
    pub(super) fn settings(&self) -> Result<setpoint_apiserver::Authentication, ConfigError> {
        Ok(setpoint_apiserver::Authentication {
            anonymous: self.anonymous_auth,
            token_file: self.token_auth_file.as_deref().map(TokenFile::read).transpose()?.unwrap_or_default(),
            ..Default::default()
        })
    }
}
