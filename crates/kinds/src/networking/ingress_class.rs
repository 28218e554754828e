//! IngressClass.

use serde_json::Value;
use setpoint_api::networking::v1::{IngressClass, IngressClassParametersReference};
use setpoint_api::{Time, names};

use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const MAX_CONTROLLER_BYTES: usize = 250;

impl Rules for IngressClass {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Controller", "What serves the Ingresses of this class."),
        Column::text("Parameters", "The object that holds the controller's settings."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        if let Some(parameters) = &mut self.spec.parameters {
            parameters.scope.get_or_insert_with(|| "Cluster".into());
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (controller, at) = (&self.spec.controller, problems.at("spec.controller"));
        if controller.len() > MAX_CONTROLLER_BYTES {
            at.too_long(MAX_CONTROLLER_BYTES);
        }
        if at.present(controller) && !is_domain_and_path(controller) {
            at.invalid(controller, "must be a domain and a path, such as example.com/ingress");
        }
        if let Some(old) = old {
            at.immutable(controller, &old.spec.controller);
        }
        if let Some(parameters) = &self.spec.parameters {
            validate_parameters(parameters, &problems.at("spec.parameters"));
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let parameters = match self.spec.parameters.as_deref() {
            None => "<none>".into(),
            Some(IngressClassParametersReference { api_group: None, kind, name, .. }) => format!("{kind}/{name}"),
            Some(IngressClassParametersReference { api_group: Some(group), kind, name, .. }) => {
                format!("{kind}.{group}/{name}")
            }
        };
        let (name, controller) = (self.metadata.name.as_str(), self.spec.controller.as_str());
        vec![name.into(), controller.into(), parameters.into(), age(&self.metadata, now)]
    }
}

pub(crate) fn is_domain_and_path(text: &str) -> bool {
    let fits_path = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    let Some((domain, path)) = text.split_once('/') else { return false };
    names::dns_subdomain(domain).is_ok() && !path.is_empty() && path.bytes().all(fits_path)
}

fn validate_parameters(parameters: &IngressClassParametersReference, at: &Problems) {
    super::validate_reference(parameters.api_group.as_deref(), &parameters.kind, &parameters.name, at);
    let (scope, at_namespace) = (parameters.scope.as_deref().unwrap_or_default(), at.at("namespace"));
    at.at("scope").one_of(scope, &["Cluster", "Namespace"]);
    match (scope, &parameters.namespace) {
        ("Namespace", None) => at_namespace.required("the scope is Namespace"),
        ("Namespace", Some(namespace)) => at_namespace.name(namespace, names::dns_label),
        ("Cluster", Some(_)) => at_namespace.forbidden("the scope is Cluster"),
        _ => {}
    }
}
