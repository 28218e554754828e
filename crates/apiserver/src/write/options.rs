//! The options of writes and deletions.

use setpoint_api::meta::v1::DeleteOptions;
use setpoint_kinds::Problems;

use super::Content;
use crate::error::ApiError;
use crate::query::Query;
use crate::route::Verb;

const MAX_MANAGER_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct WriteOptions {
    pub(super) dry_run: bool,
    pub(super) strays: Strays,
}

/// What to do about unknown and repeated fields.
#[derive(Clone, Copy, Default)]
pub(super) enum Strays {
    Ignore,
    #[default]
    Warn,
    Refuse,
}

impl WriteOptions {
    pub(super) fn parse(verb: Verb, query: &Query) -> Result<Self, ApiError> {
        let kind = match verb {
            Verb::Create => "CreateOptions",
            Verb::Update => "UpdateOptions",
            _ => "PatchOptions",
        };
        let (validation, manager) = (query.text("fieldValidation"), query.text("fieldManager"));
        ApiError::unless_valid_options(kind, |problems| {
            if verb == Verb::Patch && query.find("force").is_some() {
                problems.at("force").forbidden("is only for server-side apply");
            }
            if manager.len() > MAX_MANAGER_BYTES {
                problems.at("fieldManager").too_long(MAX_MANAGER_BYTES);
            } else if manager.contains(char::is_control) {
                problems.at("fieldManager").invalid(manager, "must be printable");
            }
            validate_dry_run(query.all("dryRun"), problems);
            problems.at("fieldValidation").one_of(validation, &["", "Ignore", "Strict", "Warn"]);
        })?;
        let strays = match validation {
            "Ignore" => Strays::Ignore,
            "Strict" => Strays::Refuse,
            _ => Strays::Warn,
        };
        Ok(Self { dry_run: query.find("dryRun").is_some(), strays })
    }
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
    ApiError::unless_valid_options("DeleteOptions", |problems| {
        if let Some(policy) = &options.propagation_policy {
            let at = problems.at("propagationPolicy");
            if options.orphan_dependents.is_some() {
                at.invalid(policy, "cannot go with orphanDependents");
            }
            at.one_of(policy, &["Foreground", "Background", "Orphan"]);
        }
        validate_dry_run(options.dry_run.iter().map(String::as_str), problems);
    })?;
    Ok(options)
}

fn validate_dry_run<'a>(mut values: impl Iterator<Item = &'a str>, problems: &Problems) {
    if let Some(other) = values.find(|value| *value != "All") {
        problems.at("dryRun").unsupported(other, &["All"]);
    }
}
