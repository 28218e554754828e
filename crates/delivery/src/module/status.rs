//! A Module's status, and the reasons for its `Ready`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::condition::{Condition, Truth};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) observed_generation: i64,
    pub(super) conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) source_revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) applied_revision: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) plan: Option<Plan>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(super) outputs: Map<String, Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) outputs_secret: String,
    pub(super) record: Record,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Plan {
    pub(super) id: String,
    pub(super) summary: String,
    pub(super) changes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
    /// The intent that was applied whole. Empty from the moment that an apply of another may begin.
    pub(super) applied: String,
    /// The last inputs that may have made anything, and so those to destroy with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kept: Option<Edition>,
    /// The digest of the text of `status.plan`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) plan_text: String,
    /// A part of each plan's id, so that an approval is spent once it has been applied.
    pub(super) applies: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<Failure>,
    /// The uid of the last Job whose end changed anything here.
    pub(super) counted_job: String,
    /// The generation at which destroying began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) destroying_since: Option<i64>,
}

/// Names one set of inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Edition {
    pub(super) commit: String,
    /// A digest of what the user asks for: the commit, the path, the variables, the image, and whose credentials.
    pub(super) intent: String,
    /// The Secret that holds the inputs. Its name also changes with the environment.
    pub(super) secret: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failure {
    pub(super) reason: Reason,
    pub(super) message: String,
    pub(super) intent: String,
    pub(super) in_a_row: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Reason {
    Applied,
    Progressing,
    WaitingForApproval,
    WaitingForDestroy,
    Drifted,
    InvalidSpec,
    InvalidInputs,
    ServiceAccountMissing,
    SourceFailed,
    JobRefused,
    JobNotStarted,
    JobStuck,
    PlanFailed,
    ApplyFailed,
    OutputsFailed,
    DestroyFailed,
    NamespaceDeleted,
    Suspended,
}

/// What `Ready` says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Finding(pub(super) Reason, pub(super) String);

impl Reason {
    pub(super) fn truth(self) -> Truth {
        match self {
            Self::Applied => Truth::True,
            Self::Suspended => Truth::Unknown,
            _ => Truth::False,
        }
    }
}

impl Failure {
    pub(super) fn finding(&self) -> Finding {
        Finding(self.reason, self.message.clone())
    }
}

impl Record {
    /// Whether the user has changed the spec since destroying began, and so wants that tried with what it says now.
    pub(super) fn destroy_is_amended(&self, generation: i64) -> bool {
        self.destroying_since.is_some_and(|since| generation > since)
    }
}
