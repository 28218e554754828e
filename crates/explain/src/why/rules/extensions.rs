//! What the API server calls: webhooks and aggregated APIs.

use setpoint_api::Object;
use setpoint_api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;

use super::super::Finding;
use super::super::finding::under;
use super::super::world::World;
use super::status::Condition;
use super::{Verdict, network, some};

/// With their names.
type Webhooks<'a> = Vec<(&'a str, &'a WebhookClientConfig)>;

fn mutating(configuration: &MutatingWebhookConfiguration) -> Webhooks<'_> {
    configuration.webhooks.iter().map(|it| (it.name.as_str(), &it.client_config)).collect()
}

fn validating(configuration: &ValidatingWebhookConfiguration) -> Webhooks<'_> {
    configuration.webhooks.iter().map(|it| (it.name.as_str(), &it.client_config)).collect()
}

pub(super) fn judge_mutating(world: &World, configuration: &MutatingWebhookConfiguration) -> Verdict {
    judge_webhooks(world, configuration, mutating(configuration))
}

pub(super) fn judge_validating(world: &World, configuration: &ValidatingWebhookConfiguration) -> Verdict {
    judge_webhooks(world, configuration, validating(configuration))
}

/// One at a URL cannot be judged from here.
fn judge_webhooks(world: &World, configuration: &dyn Object, webhooks: Webhooks) -> Verdict {
    webhooks.into_iter().find_map(|(name, client)| {
        let service = client.service.as_ref()?;
        let findings = some(network::behind(world, configuration.metadata(), &service.namespace, &service.name))?;
        Some((format!("the webhook {name} does not answer"), findings))
    })
}

/// What ails the Service of the webhook that has this name.
pub(super) fn behind_webhook(world: &World, name: &str) -> Option<Vec<Finding>> {
    let first = world
        .list::<MutatingWebhookConfiguration>("")
        .into_iter()
        .flatten()
        .map(|it| (it as &dyn Object, mutating(it)));
    let second =
        world.list::<ValidatingWebhookConfiguration>("").into_iter().flatten().map(|it| (it as _, validating(it)));
    first.chain(second).find_map(|(configuration, mut webhooks)| {
        webhooks.retain(|(its, _)| *its == name);
        judge_webhooks(world, configuration, webhooks).map(|(state, findings)| under(configuration, &state, findings))
    })
}

pub(super) fn judge_api(world: &World, api: &APIService) -> Verdict {
    let unavailable = Condition::all_of(api).into_iter().find(|it| it.type_ == "Available" && it.status != "True")?;
    let behind =
        api.spec.service.as_ref().and_then(|it| some(network::behind(world, &api.metadata, &it.namespace, &it.name)));
    Some(("it is not available".into(), behind.unwrap_or_else(|| unavailable.reported())))
}

pub(super) fn judge_definition(world: &World, definition: &CustomResourceDefinition) -> Verdict {
    let mut failing = definition.status.conditions().iter().filter(|it| it.status == "False");
    if failing.any(|it| it.type_ == "NamesAccepted") {
        return Some((
            "its names are not accepted".into(),
            Condition::find(definition, "NamesAccepted", "False")?.reported(),
        ));
    }
    let webhook = definition.spec.conversion.as_ref()?.webhook.as_ref()?;
    let service = webhook.client_config.as_ref()?.service.as_ref()?;
    let findings = network::behind(world, &definition.metadata, &service.namespace, &service.name);
    Some(("its conversion webhook does not answer".into(), findings))
}
