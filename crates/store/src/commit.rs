//! A compare-and-swap over one or more keys, and how it ends.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::mirror::Mirror;
use crate::object::CheckedDraft;
use crate::{Collection, Draft, Failure, Object, Revision, key};

/// What a key must hold for a commit to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// No object.
    Absent,
    /// The version that this revision wrote.
    At(Revision),
}

impl Expect {
    /// That a key still holds what was read from it.
    pub fn unchanged(read: Option<&Object>) -> Self {
        read.map_or(Self::Absent, |object| Self::At(object.revision()))
    }
}

/// Operations on distinct keys that all take effect, or not at all. They share one revision, but see [`Commit::then`].
///
/// An object without a namespace has the empty one.
#[derive(Clone, Default)]
#[must_use = "nothing happens until it is given to `Store::commit`"]
pub struct Commit {
    operations: Vec<Operation>,
    /// The first mistake made in building it, which becomes its outcome.
    mistake: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Operation {
    pub(crate) collection: Collection,
    pub(crate) key: Arc<str>,
    pub(crate) expect: Expect,
    pub(crate) action: Action,
    /// Whether it takes a newer revision than the operations before it.
    pub(crate) starts_revision: bool,
    /// For the journal.
    pub(crate) note: Option<Bytes>,
}

#[derive(Clone)]
pub(crate) enum Action {
    Put { draft: CheckedDraft, persisted: Bytes, lifetime: Option<Duration> },
    Delete,
    Check,
}

/// How a commit ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Outcome {
    /// It is on disk, and visible to every read.
    Committed {
        /// The last revision it took. A commit that only checks takes none, and gets the one it was checked at.
        revision: Revision,
        /// For each operation in order: the object that it put, deleted or found.
        objects: Vec<Option<Arc<Object>>>,
    },
    /// An expectation did not hold, and nothing was written. Reads already show the write that got in the way.
    Conflict {
        /// The position of the first such operation.
        operation: usize,
    },
    /// Nothing was written, for certain.
    Failed(Failure),
    /// It is not visible now, but may turn out to have been written.
    Unknown(Failure),
}

impl Commit {
    /// The most operations in one commit. It is also etcd's default for a transaction.
    pub const MAX_OPERATIONS: usize = 128;
    /// The most bytes that the keys and objects of one commit may add up to.
    pub const MAX_BYTES: usize = 16 << 20;

    /// A commit with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many operations it has, which is the position of the next.
    pub fn operations(&self) -> usize {
        self.operations.len()
    }

    /// Creates or replaces an object.
    ///
    /// After `lifetime`, rounded up to a whole second of the clock, the store deletes it as any writer would. Each put
    /// starts the lifetime again, or ends it with `None`.
    pub fn put(
        self,
        collection: &Collection,
        namespace: &str,
        name: &str,
        expect: Expect,
        draft: Draft,
        lifetime: Option<Duration>,
    ) -> Self {
        self.push(collection, namespace, name, expect, |key| {
            let whole_key = [collection.prefix(), key].concat();
            let refused = |cause| format!("cannot encode {whole_key}: {cause}");
            let draft = CheckedDraft::new(draft).map_err(refused)?;
            let persisted = collection.codec().encode(&whole_key, draft.draft()).map_err(refused)?;
            Ok(Action::Put { draft, persisted, lifetime })
        })
    }

    /// Deletes an object.
    pub fn delete(self, collection: &Collection, namespace: &str, name: &str, expect: Expect) -> Self {
        self.push(collection, namespace, name, expect, |_| Ok(Action::Delete))
    }

    /// Makes the commit depend on a key that it leaves alone.
    pub fn check(self, collection: &Collection, namespace: &str, name: &str, expect: Expect) -> Self {
        self.push(collection, namespace, name, expect, |_| Ok(Action::Check))
    }

    /// Puts `note` in the [journal](crate::Store::journal) of the last operation's object, as a part of this commit.
    pub fn noting(mut self, note: Option<Bytes>) -> Self {
        self.operations.last_mut().into_iter().for_each(|last| last.note.clone_from(&note));
        self
    }

    /// Adds the operations of `next`, under a revision of their own, so that a watch can resume between the two.
    ///
    /// The limits are those of one commit, and all expectations are about the state before it. A store that is
    /// [shared](crate::Store::is_shared) refuses it.
    pub fn then(mut self, next: Self) -> Self {
        self.mistake = self.mistake.or(next.mistake);
        for (position, mut operation) in next.operations.into_iter().enumerate() {
            operation.starts_revision |= position == 0;
            self = self.add(Ok(operation));
        }
        self
    }

    fn push(
        self,
        collection: &Collection,
        namespace: &str,
        name: &str,
        expect: Expect,
        action: impl FnOnce(&str) -> Result<Action, String>,
    ) -> Self {
        if self.mistake.is_some() {
            return self;
        }
        let key = key::join(namespace, name).ok_or_else(|| {
            format!("the name {name:?} in namespace {namespace:?} is empty, or one of them has a slash")
        });
        self.add(key.and_then(|key| {
            let action = action(&key)?;
            let key = setpoint_heap::apart(|| Arc::from(&*key));
            Ok(Operation { collection: collection.clone(), key, expect, action, starts_revision: false, note: None })
        }))
    }

    fn add(mut self, operation: Result<Operation, String>) -> Self {
        match operation {
            _ if self.mistake.is_some() => {}
            Err(mistake) => self.mistake = Some(mistake),
            Ok(_) if self.operations.len() == Self::MAX_OPERATIONS => {
                self.mistake = Some(format!("it has more than {} operations", Self::MAX_OPERATIONS));
            }
            Ok(operation) if self.operations.iter().any(|other| other.clashes_with(&operation)) => {
                self.mistake = Some(format!("it names {}{} twice", operation.collection.prefix(), operation.key));
            }
            Ok(operation) => self.operations.push(operation),
        }
        self
    }

    /// The operations and their size in bytes, if they are fit for the store that `mirror` belongs to.
    pub(crate) fn into_operations(self, mirror: &Mirror) -> Result<(Vec<Operation>, usize), Failure> {
        if let Some(mistake) = self.mistake {
            return Err(Failure::Invalid(mistake));
        }
        if let Some(stray) = self.operations.iter().find(|operation| !mirror.holds(&operation.collection)) {
            return Err(Failure::Invalid(format!("{} belongs to another store", stray.collection.prefix())));
        }
        match self.operations.iter().map(Operation::bytes).sum() {
            bytes if bytes > Self::MAX_BYTES => Err(Failure::TooLarge(bytes)),
            bytes => Ok((self.operations, bytes)),
        }
    }
}

impl Operation {
    /// A key may be checked any number of times.
    fn clashes_with(&self, other: &Self) -> bool {
        let both_check = matches!((&self.action, &other.action), (Action::Check, Action::Check));
        !both_check && self.collection.id() == other.collection.id() && self.key == other.key
    }

    fn bytes(&self) -> usize {
        let value = match &self.action {
            Action::Put { draft, persisted, .. } => {
                draft.draft().json.len().max(persisted.len()) + draft.draft().index.heap_bytes()
            }
            Action::Delete | Action::Check => 0,
        };
        self.key.len() + value + self.note.as_ref().map_or(0, Bytes::len)
    }
}
