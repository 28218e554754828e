//! The taints that a pod puts up with.

use setpoint_api::core::v1::Toleration;
use setpoint_api::names;

use crate::Problems;

pub(crate) fn validate(tolerations: &[Toleration], list: &Problems) {
    for (toleration, at) in list.each(tolerations) {
        at.at("key").optional_name(&toleration.key, names::qualified_name);
        // Kubernetes reports a value that does not suit the operator at the operator.
        let (operator, effect) = (at.at("operator"), at.at("effect"));
        match toleration.operator.as_str() {
            "" | "Equal" => operator.name(&toleration.value, names::label_value),
            "Exists" if toleration.value.is_empty() => {}
            "Exists" => operator.invalid(&toleration.value, "Exists takes no value"),
            other => operator.unsupported(other, &["Equal", "Exists"]),
        }
        if toleration.key.is_empty() && toleration.operator != "Exists" {
            operator.invalid(&toleration.operator, "must be Exists to tolerate every key");
        }
        if !toleration.effect.is_empty() {
            effect.taint_effect(&toleration.effect);
        }
        if toleration.toleration_seconds.is_some() && toleration.effect != "NoExecute" {
            effect.invalid(&toleration.effect, "must be NoExecute, since tolerationSeconds is set");
        }
    }
}
