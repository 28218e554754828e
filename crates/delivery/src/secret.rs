//! Reads a Secret that an object names, with the rights of that object's ServiceAccount.

use std::collections::BTreeMap;

use setpoint_api::core::v1::Secret;
use setpoint_reconcile::{Client, Key};

use crate::spec::Named;

pub(crate) type Data = BTreeMap<String, Vec<u8>>;

pub(crate) struct SecretValues {
    /// Goes into digests with the values, so that one who sees only a status cannot test a guess.
    pub(crate) uid: String,
    pub(crate) data: Data,
}

/// A ServiceAccount, as the reader of its namespace's Secrets.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) client: Client,
    pub(crate) namespace: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("there is no Secret {0}")]
    Missing(Key),
    #[error("cannot read the Secret {0}: {1}")]
    Unreadable(Key, setpoint_reconcile::Error),
}

impl Account {
    /// Empty if none is named.
    pub(crate) async fn secret(&self, named: Option<&Named>) -> Result<Data, SecretError> {
        let Some(named) = named else { return Ok(Data::new()) };
        Ok(self.read(&named.name).await?.data)
    }

    pub(crate) async fn read(&self, name: &str) -> Result<SecretValues, SecretError> {
        let key = Key::new(&self.namespace, name);
        match self.client.get::<Secret>(&key).await {
            Ok(Some(secret)) => Ok(SecretValues {
                data: secret.data.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
                uid: secret.metadata.uid,
            }),
            Ok(None) => Err(SecretError::Missing(key)),
            Err(error) => Err(SecretError::Unreadable(key, error)),
        }
    }
}
