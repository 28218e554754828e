//! The options of writes and deletions.

use http::HeaderMap;
use http::header::USER_AGENT;
use setpoint_api::meta::v1::{CreateOptions, DeleteOptions, TypeMeta};
use setpoint_kinds::{MAX_MANAGER_BYTES, Problems, validate_manager};

use super::Content;
use crate::error::ApiError;
use crate::query::Query;
use crate::route::Verb;

pub(crate) struct WriteOptions {
    pub(crate) dry_run: bool,
    /// `None` if the client did not say.
    pub(super) strays: Option<Strays>,
    /// Who comes to own the fields that are written.
    pub(super) manager: String,
    /// Whether the client named the manager itself.
    pub(super) is_manager_given: bool,
    /// Whether an apply takes fields that others own.
    pub(super) force: bool,
}

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strays {
    Ignore,
    Warn,
    Refuse,
}

impl Strays {
    const NAMES: [(&str, Self); 3] = [("Ignore", Self::Ignore), ("Warn", Self::Warn), ("Strict", Self::Refuse)];
}

impl WriteOptions {
    /// For a write that the server itself makes.
    pub(crate) fn internal() -> Self {
        Self { dry_run: false, strays: None, manager: "kube-apiserver".into(), is_manager_given: false, force: false }
    }

    pub(super) fn strays(&self) -> Strays {
        self.strays.unwrap_or(Strays::Warn)
    }

    /// What the client said. The options of an update have the same fields.
    pub(crate) fn as_given(&self, type_meta: TypeMeta) -> CreateOptions {
        let validation = Strays::NAMES.iter().find(|(_, strays)| Some(*strays) == self.strays);
        CreateOptions {
            type_meta,
            dry_run: Vec::from_iter(self.dry_run.then(|| "All".into())),
            field_manager: if self.is_manager_given { self.manager.clone() } else { String::new() },
            field_validation: validation.map_or("", |(name, _)| name).into(),
        }
    }

    pub(super) fn parse(verb: Verb, is_apply: bool, query: &Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        let kind = match verb {
            Verb::Create => "CreateOptions",
            Verb::Update => "UpdateOptions",
            _ => "PatchOptions",
        };
        let (validation, manager) = (query.text("fieldValidation"), query.text("fieldManager"));
        ApiError::unless_valid_options(kind, |problems| {
            if verb == Verb::Patch && !is_apply && query.find("force").is_some() {
                problems.at("force").forbidden("is only for server-side apply");
            }
            if is_apply && manager.is_empty() {
                problems.at("fieldManager").required("an apply must name its manager");
            }
            validate_manager(manager, &problems.at("fieldManager"));
            validate_dry_run(query.all("dryRun"), problems);
            problems.at("fieldValidation").one_of(validation, &["", "Ignore", "Strict", "Warn"]);
        })?;
        Ok(Self {
            dry_run: query.find("dryRun").is_some(),
            strays: Strays::NAMES.iter().find(|(name, _)| *name == validation).map(|(_, strays)| *strays),
            manager: if manager.is_empty() { program_name(headers) } else { manager.into() },
            is_manager_given: !manager.is_empty(),
            force: query.flag("force") == Some(true),
        })
    }
}

/// The `User-Agent` up to its version.
fn program_name(headers: &HeaderMap) -> String {
    let agent = String::from_utf8_lossy(headers.get(USER_AGENT).map_or(&[], |value| value.as_bytes()));
    let is_printable = |letter: &char| *letter == ' ' || !(letter.is_control() || letter.is_whitespace());
    let mut name: String = agent.chars().take_while(|letter| *letter != '/').filter(is_printable).collect();
    name.truncate(name.floor_char_boundary(MAX_MANAGER_BYTES));
    if name.is_empty() { "unknown".into() } else { name }
}

/// From the body if there is one, else from the URL. A dry run counts in either place, to be safe.
pub(super) fn delete_options(content: Option<Content>, query: &Query) -> Result<DeleteOptions, ApiError> {
    let mut options = match content {
        Some(content) => content.delete_options()?,
        None => DeleteOptions {
            grace_period_seconds: query.integer("gracePeriodSeconds")?,
            orphan_dependents: query.flag("orphanDependents"),
            propagation_policy: query.find("propagationPolicy").map(Into::into),
            ..DeleteOptions::default()
        },
    };
    options.dry_run.extend(query.all("dryRun").map(Into::into));
    validate_delete_options(&options).map(|()| options)
}

pub(crate) fn validate_delete_options(options: &DeleteOptions) -> Result<(), ApiError> {
    ApiError::unless_valid_options("DeleteOptions", |problems| {
        if let Some(policy) = &options.propagation_policy {
            let at = problems.at("propagationPolicy");
            if options.orphan_dependents.is_some() {
                at.invalid(policy, "cannot go with orphanDependents");
            }
            at.one_of(policy, &["Foreground", "Background", "Orphan"]);
        }
        validate_dry_run(options.dry_run.iter().map(String::as_str), problems);
    })
}

fn validate_dry_run<'a>(mut values: impl Iterator<Item = &'a str>, problems: &Problems) {
    if let Some(other) = values.find(|value| *value != "All") {
        problems.at("dryRun").unsupported(other, &["All"]);
    }
}
