//! The parameters of a list or a watch, apart from its selectors.

use std::time::Duration;

use setpoint_kinds::Problems;
use setpoint_store::Revision;

use super::token::Token;
use crate::error::ApiError;
use crate::query::Query;

const EXACT: &str = "Exact";
const NOT_OLDER_THAN: &str = "NotOlderThan";

pub(super) struct ListOptions {
    /// `None` where any will do.
    pub(super) revision: Option<Revision>,
    /// Whether the list must be of that very revision.
    pub(super) exact: bool,
    pub(super) limit: Option<usize>,
    pub(super) token: Option<Token>,
}

pub(super) struct WatchOptions {
    /// `None` for now.
    pub(super) revision: Option<Revision>,
    /// Whether it starts with an event for each object that exists.
    pub(super) initial_events: bool,
    /// Whether a bookmark marks the end of those.
    pub(super) marks_initial_end: bool,
    pub(super) bookmarks: bool,
    pub(super) timeout: Option<Duration>,
}

impl ListOptions {
    pub(super) fn parse(query: &Query) -> Result<Self, ApiError> {
        let (version, matching) = (query.text("resourceVersion"), query.text("resourceVersionMatch"));
        let limit = query.integer("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|&limit| limit > 0);
        query.integer("timeoutSeconds")?;
        ApiError::unless_valid_options("ListOptions", |problems| {
            let at = problems.at("resourceVersionMatch");
            if !matching.is_empty() {
                at.one_of(matching, &[EXACT, NOT_OLDER_THAN]);
                if version.is_empty() {
                    at.forbidden("needs a resourceVersion");
                }
                if matching == EXACT && version == "0" {
                    at.forbidden("Exact cannot go with resourceVersion 0, which means any");
                }
            }
            refuse_match_with_continue(query, &at);
            if query.find("sendInitialEvents").is_some() {
                problems.at("sendInitialEvents").forbidden("is only for a watch");
            }
        })?;
        let token = Some(query.text("continue")).filter(|text| !text.is_empty()).map(Token::parse).transpose()?;
        let revision = revision(query)?;
        if token.is_some() && revision.is_some() {
            return Err(ApiError::bad_request(
                "a continue token brings its own resourceVersion; send only one of them",
            ));
        }
        // Before resourceVersionMatch existed, a page at a version meant exactly that version.
        let exact = matching == EXACT || (matching.is_empty() && limit.is_some());
        // Clients that take any version expect the whole list.
        let limit = limit.filter(|_| version != "0" || token.is_some());
        Ok(Self { revision, exact, limit, token })
    }
}

impl WatchOptions {
    pub(super) fn parse(query: &Query) -> Result<Self, ApiError> {
        let (asked, matching) = (query.flag("sendInitialEvents"), query.text("resourceVersionMatch"));
        ApiError::unless_valid_options("ListOptions", |problems| {
            let at = problems.at("resourceVersionMatch");
            if asked.is_some() && matching != NOT_OLDER_THAN {
                at.forbidden("must be NotOlderThan when sendInitialEvents is given");
            }
            if !matching.is_empty() {
                at.one_of(matching, &[NOT_OLDER_THAN]);
                if asked.is_none() {
                    at.forbidden("needs sendInitialEvents, in a watch");
                }
            }
            refuse_match_with_continue(query, &at);
        })?;
        let (revision, bookmarks) = (revision(query)?, query.flag("allowWatchBookmarks") == Some(true));
        let seconds = query.integer("timeoutSeconds")?.filter(|&seconds| seconds != 0);
        Ok(Self {
            revision,
            initial_events: asked.unwrap_or(revision.is_none()),
            marks_initial_end: asked == Some(true) && bookmarks,
            bookmarks,
            timeout: seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0))),
        })
    }
}

fn refuse_match_with_continue(query: &Query, at: &Problems) {
    if !query.text("resourceVersionMatch").is_empty() && !query.text("continue").is_empty() {
        at.forbidden("cannot go with a continue token");
    }
}

/// The `resourceVersion` parameter; `None` if it is absent or 0.
pub(super) fn revision(query: &Query) -> Result<Option<Revision>, ApiError> {
    match query.text("resourceVersion") {
        "" => Ok(None),
        text => match text.parse::<Revision>() {
            Ok(revision) => Ok(Some(revision).filter(|revision| revision.get() > 0)),
            Err(_) => Err(ApiError::bad_request(format_args!("invalid resource version {text:?}: it is not a number"))),
        },
    }
}
