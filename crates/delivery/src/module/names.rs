//! The objects that belong to a Module.

use ring::digest::{Context, SHA256};
use serde_json::{Value, json};
use setpoint_api::batch::v1::Job;
use setpoint_api::coordination::v1::Lease;
use setpoint_api::core::v1::Secret;
use setpoint_reconcile::{Key, Resource};

use crate::address::Address;
use crate::own_kinds::MODULE;

/// On Jobs, their pods and the Secret of outputs, with the Module's name.
pub(super) const LABEL: &str = "setpoint.dev/module";
/// On the Secrets of inputs, with the Module's name.
pub(super) const INPUTS_LABEL: &str = "setpoint.dev/module-inputs";
pub(super) const FINALIZER: &str = "setpoint.dev/module";

#[derive(Clone, Debug)]
pub(super) struct Names {
    pub(super) key: Key,
    pub(super) uid: String,
}

impl Names {
    /// The Job's name, and the end of the state's. It is always the same, so the server lets only one Job exist.
    pub(super) fn stem(&self) -> String {
        format!("{}-tofu", self.key.name())
    }

    pub(super) fn job(&self) -> Address {
        Address::new(&Resource::of::<Job>(), "Job", self.key.namespace(), &self.stem())
    }

    pub(super) fn secret(&self, name: &str) -> Address {
        Address::new(&Resource::of::<Secret>(), "Secret", self.key.namespace(), name)
    }

    pub(super) fn outputs(&self) -> Address {
        self.secret(&format!("{}-outputs", self.key.name()))
    }

    /// As the `kubernetes` back end names it.
    pub(super) fn state(&self) -> Address {
        self.secret(&format!("tfstate-default-{}", self.stem()))
    }

    pub(super) fn lock(&self) -> Address {
        let name = format!("lock-{}", self.state().key.name());
        Address::new(&Resource::of::<Lease>(), "Lease", self.key.namespace(), &name)
    }

    pub(super) fn owners(&self) -> Value {
        let module = MODULE.address(&self.key).reference();
        json!([{
            "apiVersion": module.api_version, "kind": module.kind, "name": module.name,
            "uid": self.uid, "controller": true,
        }])
    }

    /// For an object that goes with the Module.
    pub(super) fn metadata(&self, name: &str, label: &str) -> Value {
        json!({"name": name, "labels": {label: self.key.name()}, "ownerReferences": self.owners()})
    }

    #[cfg(test)]
    pub(super) fn example() -> Self {
        Self { key: Key::new("shop", "db"), uid: "module-uid".into() }
    }
}

/// Twenty hexadecimal digits that stand for `parts`.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finish().as_ref().iter().take(10).map(|byte| format!("{byte:02x}")).collect()
}
