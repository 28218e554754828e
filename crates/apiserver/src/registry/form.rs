//! The bytes in which objects are persisted: Setpoint's own JSON in a folder, and Kubernetes' encodings in etcd.
//!
//! Each is read in either place, since a restore copies values as they are.

use bytes::Bytes;
use serde_json::Value;
use setpoint_api::meta::v1::TypeMeta;
use setpoint_api::reflect::Room;
use setpoint_api::{Object, json};
use setpoint_schema::protobuf::{self, Envelope};
use setpoint_store::{CodecError, Store};

const OLD_DEFINITION: &str = "apiextensions.k8s.io/v1beta1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// Just what is served, without `resourceVersion`.
    Own,
    /// Any JSON, and a newline.
    Json,
    Protobuf,
}

impl Form {
    /// What is written to `store` for a built-in kind of `group`, or with none, for a custom kind.
    pub(crate) fn for_writing(store: &Store, group: Option<&str>) -> Self {
        match group {
            _ if !store.is_shared() => Self::Own,
            None | Some("apiextensions.k8s.io" | "apiregistration.k8s.io") => Self::Json,
            Some(_) => Self::Protobuf,
        }
    }

    pub(super) fn of(persisted: &[u8]) -> Self {
        match persisted {
            [b'k', b'8', b's', 0, ..] => Self::Protobuf,
            [.., b'\n'] => Self::Json,
            _ => Self::Own,
        }
    }

    /// Fills `blank`. `expected` is the version and kind that it is of, unless it can be of any.
    pub(super) fn read(
        self,
        persisted: &[u8],
        blank: &mut dyn Object,
        expected: Option<&TypeMeta>,
    ) -> Result<(), CodecError> {
        if self == Self::Protobuf {
            let Envelope { api_version, kind, message } = Envelope::parse(persisted)?;
            let found = TypeMeta::new(twin(api_version, kind).unwrap_or(api_version), kind);
            recognise(&found, expected)?;
            protobuf::decode(message, blank)?;
            *blank.type_meta_mut() = found;
            return Ok(());
        }
        let is_definition = expected.is_some_and(|it| it.kind == "CustomResourceDefinition");
        let upgraded = if is_definition { upgrade_definition(serde_json::from_slice(persisted)?) } else { None };
        json::decode_into_blank(upgraded.as_deref().unwrap_or(persisted), blank, Room::UNLIMITED)?;
        if let Some(served) = twin(&blank.type_meta().api_version, &blank.type_meta().kind) {
            blank.type_meta_mut().api_version = served.into();
        }
        recognise(blank.type_meta(), expected)
    }

    /// `typed` gives the object that `own` is the JSON of.
    pub(super) fn write(
        self,
        own: &Bytes,
        typed: impl FnOnce() -> Result<Box<dyn Object>, CodecError>,
    ) -> Result<Bytes, CodecError> {
        Ok(match self {
            Self::Own => own.clone(),
            Self::Json => [own, &b"\n"[..]].concat().into(),
            Self::Protobuf => {
                let (object, mut message, mut whole) = (typed()?, Vec::with_capacity(own.len()), Vec::new());
                protobuf::encode(&*object, &mut message);
                let TypeMeta { api_version, kind } = object.type_meta();
                Envelope { api_version, kind, message: &message }.write(&mut whole);
                whole.into()
            }
        })
    }
}

/// The served version that has the fields of one which Kubernetes 1.33 or 1.34 stores.
fn twin(stored: &str, kind: &str) -> Option<&'static str> {
    match (stored, kind) {
        ("resource.k8s.io/v1beta2", _) => Some("resource.k8s.io/v1"),
        ("storage.k8s.io/v1beta1", _) => Some("storage.k8s.io/v1"),
        ("networking.k8s.io/v1beta1", "IPAddress" | "ServiceCIDR") => Some("networking.k8s.io/v1"),
        _ => None,
    }
}

/// Read as another version, an object would silently lose fields.
fn recognise(found: &TypeMeta, expected: Option<&TypeMeta>) -> Result<(), CodecError> {
    match expected.filter(|expected| *expected != found) {
        None => Ok(()),
        Some(TypeMeta { api_version, kind }) => Err(format!(
            "it is stored as {:?} of {:?}, and not as {kind} of {api_version}\n  \
             Have Kubernetes 1.34 write it again, with `kubectl get -o json | kubectl replace -f -`.",
            found.kind, found.api_version
        )
        .into()),
    }
}

/// Kubernetes still stores a CustomResourceDefinition as `v1beta1`. `None` if this one is not.
fn upgrade_definition(mut definition: Value) -> Option<Vec<u8>> {
    *definition.get_mut("apiVersion").filter(|version| *version == OLD_DEFINITION)? = "apiextensions.k8s.io/v1".into();
    let spec = definition.get_mut("spec")?.as_object_mut()?;
    spec.entry("preserveUnknownFields").or_insert(true.into());
    let only = spec.remove("version").map(|name| serde_json::json!([{"name": name, "served": true, "storage": true}]));
    let shared = [
        ("schema", "validation"),
        ("subresources", "subresources"),
        ("additionalPrinterColumns", "additionalPrinterColumns"),
        ("selectableFields", "selectableFields"),
    ]
    .map(|(new, old)| (new, spec.remove(old)));
    let versions = spec.entry("versions").or_insert(only.unwrap_or_default());
    for version in versions.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
        version.extend(shared.iter().filter_map(|(name, value)| Some(((*name).into(), value.clone()?))));
        let columns = version.get_mut("additionalPrinterColumns").and_then(Value::as_array_mut);
        for column in columns.into_iter().flatten().filter_map(Value::as_object_mut) {
            let path = column.remove("JSONPath");
            column.extend(path.map(|path| ("jsonPath".into(), path)));
        }
    }
    if let Some(conversion) = spec.get_mut("conversion").and_then(Value::as_object_mut) {
        let parts = [("clientConfig", "webhookClientConfig"), ("conversionReviewVersions", "conversionReviewVersions")];
        let parts = parts.into_iter().filter_map(|(new, old)| Some((new.into(), conversion.remove(old)?)));
        let webhook = serde_json::Map::from_iter(parts);
        conversion.extend((!webhook.is_empty()).then(|| ("webhook".into(), webhook.into())));
    }
    serde_json::to_vec(&definition).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::autoscaling::v2::HorizontalPodAutoscaler;

    use super::*;

    #[test]
    fn what_all_versions_of_an_old_definition_share_moves_into_each() {
        let (schema, hook) = (json!({"openAPIV3Schema": {"type": "object"}}), json!({"url": "https://hook"}));
        let old = json!({"apiVersion": OLD_DEFINITION, "spec": {
            "version": "v1",
            "versions": [{"name": "v1"}, {"name": "v2", "subresources": {"status": {}}}],
            "validation": schema,
            "additionalPrinterColumns": [{"name": "A", "JSONPath": ".a"}],
            "conversion": {"strategy": "Webhook", "webhookClientConfig": hook, "conversionReviewVersions": ["v1"]},
        }});
        let columns = json!([{"name": "A", "jsonPath": ".a"}]);
        let new = json!({"apiVersion": "apiextensions.k8s.io/v1", "spec": {
            "preserveUnknownFields": true,
            "versions": [
                {"name": "v1", "schema": schema, "additionalPrinterColumns": columns},
                {"name": "v2", "schema": schema, "additionalPrinterColumns": columns, "subresources": {"status": {}}},
            ],
            "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": hook, "conversionReviewVersions": ["v1"]}},
        }});
        assert_eq!(serde_json::from_slice::<Value>(&upgrade_definition(old).unwrap()).unwrap(), new);
        assert_eq!(upgrade_definition(new), None);
    }

    #[test]
    fn another_version_is_refused_by_name_in_either_encoding() {
        let expected = TypeMeta::new("autoscaling/v2", "HorizontalPodAutoscaler");
        let old = HorizontalPodAutoscaler {
            type_meta: TypeMeta::new("autoscaling/v1", &expected.kind),
            ..Default::default()
        };
        for form in [Form::Json, Form::Protobuf] {
            let persisted = form.write(&json::to_vec(&old).into(), || Ok(old.clone_object())).unwrap();
            assert_eq!(Form::of(&persisted), form);
            let error = form.read(&persisted, &mut HorizontalPodAutoscaler::default(), Some(&expected)).unwrap_err();
            assert!(error.to_string().contains("autoscaling/v1"), "{error}");
        }
    }
}
