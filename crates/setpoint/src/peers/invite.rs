//! The part of the server that is already there.

use std::path::Path;

use setpoint_api::ByteString;
use setpoint_api::core::v1::Secret;
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use setpoint_reconcile::{Client, Write};
use setpoint_store::Endpoint;

use super::parcel::{ETCD_FILES, Parcel};
use super::{FIELD, PeerError, SealKey};
use crate::node::BootstrapToken;
use crate::notes::{Notes, Whereabouts};
use crate::{Error, console, keys};

const RBAC: &str = "rbac.authorization.k8s.io";

pub(crate) struct Invitation {
    sealed: Vec<u8>,
    key: SealKey,
    /// Those that every server must have.
    flags: Vec<String>,
    /// Whether etcd is known only by addresses that mean this machine.
    pub(crate) is_local: bool,
}

impl Invitation {
    pub(crate) fn from_folder(folder: Option<&Path>) -> Result<Self, Error> {
        let folder = folder.ok_or(PeerError::NoFolder)?;
        let notes = Notes::read(folder)?;
        let Some(Whereabouts::Etcd(etcd)) = &notes.store else { return Err(PeerError::NoEtcd(folder.into()).into()) };
        let mut keys = keys::gather(folder, &notes)?;
        if !keys.contains_key("ca.key") {
            return Err(PeerError::NoAuthority(folder.into()).into());
        }
        for (name, path) in ETCD_FILES.into_iter().zip([&etcd.cafile, &etcd.certfile, &etcd.keyfile]) {
            keys.extend(path.as_deref().map(keys::read_one).transpose()?.map(|content| (name.into(), content)));
        }
        if !notes.files.is_empty() {
            console::warn(format_args!("give the new server {} too", notes.files.join(", ")));
        }
        let is_local = etcd.servers.iter().all(|url| url.parse().is_ok_and(|member: Endpoint| member.is_loopback()));
        let (sealed, key) = Parcel { keys, etcd: etcd.servers.clone() }.seal().map_err(Error::System)?;
        Ok(Self { sealed, key, flags: notes.flags, is_local })
    }

    pub(crate) fn put_in(&self, secret: &mut Secret) {
        secret.data.insert(FIELD.into(), ByteString(self.sealed.clone()));
    }

    /// Lets `token` read its own `secret`. The grant goes when that does.
    pub(crate) async fn allow(
        admin: &Client,
        secret: &Secret,
        token: &BootstrapToken,
    ) -> Result<(), setpoint_reconcile::Error> {
        let ObjectMeta { namespace, name, uid, .. } = &secret.metadata;
        let owner = OwnerReference {
            api_version: "v1".into(),
            kind: "Secret".into(),
            name: name.clone(),
            uid: uid.clone(),
            ..Default::default()
        };
        let role = format!("setpoint:{name}");
        let metadata = ObjectMeta { owner_references: vec![owner], ..ObjectMeta::named(namespace, &role) };
        let rule = PolicyRule {
            verbs: Some(vec!["get".into()]),
            api_groups: vec![String::new()],
            resources: vec!["secrets".into()],
            resource_names: vec![name.clone()],
            ..PolicyRule::default()
        };
        let user = format!("system:bootstrap:{}", token.id());
        let binding = RoleBinding {
            metadata: metadata.clone(),
            subjects: vec![Subject { kind: "User".into(), api_group: RBAC.into(), name: user, ..Subject::default() }],
            role_ref: RoleRef { api_group: RBAC.into(), kind: "Role".into(), name: role },
            ..RoleBinding::default()
        };
        admin.write(&Write::create(Role { metadata, rules: Some(vec![rule]), ..Role::default() })).await?;
        admin.write(&Write::create(binding)).await.map(drop)
    }

    /// What follows the words that a node's command has too.
    pub(crate) fn last_words(&self) -> String {
        console::shell_flags([format!("--certificate-key={}", self.key.reveal())].into_iter().chain(self.flags.clone()))
    }
}
