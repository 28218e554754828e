//! Between a question and a SubjectAccessReview, and back.

use serde_json::{Value, json};
use setpoint_api::authorization::v1::SubjectAccessReview;
use setpoint_api::{FieldSelector, Requirement, Selector, json};
use setpoint_kinds::rbac::Access;

use crate::authz::{Decision, Question, Verdict};

const KIND: &str = "SubjectAccessReview";
/// A longer reason is cut, since it is cached, and repeated in refusals and in the audit log.
const MAX_REASON_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::authz) enum Version {
    V1,
    V1Beta1,
}

impl Version {
    pub(in crate::authz) fn named(name: &str) -> Result<Self, String> {
        match name {
            "v1" => Ok(Self::V1),
            "v1beta1" => Ok(Self::V1Beta1),
            _ => Err(format!("must be v1 or v1beta1, not {name:?}")),
        }
    }

    /// What is posted, for a [`spec`].
    pub(super) fn review(self, mut spec: Value) -> String {
        drop_blanks(&mut spec);
        spec.get_mut("resourceAttributes").into_iter().for_each(drop_blanks);
        if self == Self::V1Beta1
            && let Some(groups) = spec.as_object_mut().and_then(|fields| fields.remove("groups"))
        {
            spec["group"] = groups;
        }
        let version = if self == Self::V1 { "authorization.k8s.io/v1" } else { "authorization.k8s.io/v1beta1" };
        json!({"kind": KIND, "apiVersion": version, "metadata": {}, "spec": spec, "status": {"allowed": false}})
            .to_string()
    }
}

/// As conditions see it: in v1, and with its empty fields.
pub(super) fn spec(question: &Question) -> Value {
    let Question { user, namespace, version, .. } = *question;
    let mut spec = json!({"user": user.name(), "groups": user.groups(), "extra": user.extra(), "uid": user.uid()});
    match question.access {
        Access::Path { verb, path } => spec["nonResourceAttributes"] = json!({"path": path, "verb": verb}),
        Access::Resource { verb, group, resource, subresource, name } => {
            let mut attributes = json!({
                "namespace": namespace, "verb": verb, "group": group, "version": version,
                "resource": resource, "subresource": subresource, "name": name,
            });
            let selectors = [
                ("fieldSelector", field_requirements(question.field_selector)),
                ("labelSelector", label_requirements(question.label_selector)),
            ];
            for (name, requirements) in selectors.into_iter().filter(|(_, requirements)| !requirements.is_empty()) {
                attributes[name] = json!({"requirements": requirements});
            }
            spec["resourceAttributes"] = attributes;
        }
    }
    spec
}

/// What cannot be read or written is left out of both selectors. That only asks for more.
fn field_requirements(text: &str) -> Vec<Value> {
    let FieldSelector(mut terms) = text.parse().unwrap_or_default();
    terms.sort_by(|one, other| one.field.cmp(&other.field));
    let operator = |equal| if equal { "In" } else { "NotIn" };
    terms.iter().map(|it| json!({"key": it.field, "operator": operator(it.equal), "values": [it.value]})).collect()
}

fn label_requirements(text: &str) -> Vec<Value> {
    let selector: Selector = text.parse().unwrap_or_default();
    selector.requirements().iter().filter_map(Requirement::to_expression).map(|it| json::to_value(&it)).collect()
}

fn drop_blanks(object: &mut Value) {
    let is_blank = |value: &Value| match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_blank(value)));
}

/// What a reply says. Its own `evaluationError` is only a remark, and counts for nothing.
pub(super) fn decision(reply: &[u8]) -> Result<Decision, String> {
    let SubjectAccessReview { type_meta, status, .. } =
        json::from_slice(reply).map_err(|cause| format!("its reply is not a {KIND}: {cause}"))?;
    if !["", KIND].contains(&&*type_meta.kind) {
        return Err(format!("its reply is not a {KIND}"));
    }
    let reason = status.reason[..status.reason.floor_char_boundary(MAX_REASON_BYTES)].into();
    Ok(match (status.allowed, status.denied) {
        (true, true) => Decision { verdict: Verdict::Deny, reason, error: "it both allowed and denied".into() },
        (true, false) => Decision::new(Verdict::Allow, reason),
        (false, true) => Decision::new(Verdict::Deny, reason),
        (false, false) => Decision::new(Verdict::NoOpinion, reason),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::User;

    fn sent(version: Version, question: &Question) -> Value {
        serde_json::from_str::<Value>(&version.review(spec(question))).unwrap()["spec"].take()
    }

    #[test]
    fn a_review_has_the_whole_identity_and_the_selectors_taken_apart() {
        let user = User::exactly("ann".into(), vec!["blue".into()]).with_uid("7").with_extra("scope", ["a".into()]);
        let access = Access::Resource { verb: "list", group: "", resource: "pods", subresource: "", name: "" };
        let question =
            Question { field_selector: "z=1,c!=d", label_selector: "a=b,!d,h>3", ..Question::new(&user, "", access) };
        let term =
            |key: &str, operator: &str, value: &str| json!({"key": key, "operator": operator, "values": [value]});
        let attributes = json!({
            "verb": "list", "version": "*", "resource": "pods",
            "fieldSelector": {"requirements": [term("c", "NotIn", "d"), term("z", "In", "1")]},
            "labelSelector": {"requirements": [term("a", "In", "b"), {"key": "d", "operator": "DoesNotExist"}]},
        });
        let expected = json!({
            "user": "ann", "groups": ["blue"], "uid": "7", "extra": {"scope": ["a"]}, "resourceAttributes": attributes,
        });
        assert_eq!(sent(Version::V1, &question), expected);
    }

    #[test]
    fn the_older_version_has_another_name_for_the_groups() {
        let user = User::exactly("ann".into(), vec!["blue".into()]);
        let question = Question::new(&user, "", Access::Path { verb: "get", path: "/a" });
        let expected =
            json!({"user": "ann", "group": ["blue"], "nonResourceAttributes": {"verb": "get", "path": "/a"}});
        assert_eq!(sent(Version::V1Beta1, &question), expected);
    }

    #[test]
    fn only_a_plain_yes_allows() {
        for (reply, expected) in [
            (r#"{"status":{"allowed":true}}"#, Some(Verdict::Allow)),
            (r#"{"status":{"allowed":true,"denied":true}}"#, Some(Verdict::Deny)),
            (r#"{"status":{"evaluationError":"oops"}}"#, Some(Verdict::NoOpinion)),
            (r#"{"status":{"allowed":"true"}}"#, None),
            (r#"{"kind":"Pod","status":{"allowed":true}}"#, None),
            ("ok", None),
        ] {
            assert_eq!(decision(reply.as_bytes()).ok().map(|it| it.verdict), expected, "{reply}");
        }
    }
}
