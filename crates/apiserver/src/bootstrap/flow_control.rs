//! Kubernetes' default flow schemas and priority levels, and each schema's word on whether its level exists.

use std::sync::Arc;

use futures_util::join;
use serde_json::{Value, json};
use setpoint_api::flowcontrol::v1::{
    ExemptPriorityLevelConfiguration, FlowDistinguisherMethod, FlowSchema, FlowSchemaSpec, GroupSubject, LimitResponse,
    LimitedPriorityLevelConfiguration, NonResourcePolicyRule, PolicyRulesWithSubjects, PriorityLevelConfiguration,
    PriorityLevelConfigurationReference, PriorityLevelConfigurationSpec, QueuingConfiguration, ResourcePolicyRule,
    ServiceAccountSubject, Subject, UserSubject,
};
use setpoint_api::json;
use setpoint_api::meta::v1::ObjectMeta;

use super::ensure::{Failed, apply_conditions, ensure_all};
use crate::server::Shared;

/// With the value `false`, an administrator keeps a default object's spec as they have edited it.
const AUTO_UPDATE: &str = "apf.kubernetes.io/autoupdate-spec";
const DANGLING: &str = "Dangling";

pub(super) async fn keep(server: &Arc<Shared>) -> Result<(), Failed> {
    let (levels, schemas) = join!(
        ensure_all(server, levels(), |held, wanted| {
            // How much the exempt level lends is the administrator's to say.
            if follows_defaults(&held.metadata) && wanted.spec.exempt.is_none() {
                held.spec.clone_from(&wanted.spec);
            }
        }),
        ensure_all(server, schemas(), |held, wanted| {
            if follows_defaults(&held.metadata) {
                held.spec.clone_from(&wanted.spec);
            }
        }),
    );
    let stored = server.registry.of::<FlowSchema>().collection().snapshot().iter();
    let changed = stored.filter_map(|it| new_condition(server, json::from_slice(it.json()).ok()?)).collect();
    let reported =
        apply_conditions::<FlowSchema>(server, "api-priority-and-fairness-config-consumer-v1", changed).await;
    levels.and(schemas).and(reported)
}

fn follows_defaults(held: &ObjectMeta) -> bool {
    held.annotations.get(AUTO_UPDATE).map_or(held.generation == 1, |value| value != "false")
}

/// The schema's name and the condition that it should have; `None` if it has that already.
fn new_condition(server: &Shared, schema: FlowSchema) -> Option<(String, Value)> {
    let levels = server.registry.of::<PriorityLevelConfiguration>().collection();
    let (status, reason, message) = match levels.get("", &schema.spec.priority_level_configuration.name) {
        Some(_) => ("False", "Found", "Its priority level exists"),
        None => ("True", "NotFound", "Its priority level does not exist"),
    };
    let is_known = schema.status.conditions.iter().any(|it| it.type_ == DANGLING && it.status == status);
    (!is_known).then(|| {
        (schema.metadata.name, json!({"type": DANGLING, "status": status, "reason": reason, "message": message}))
    })
}

fn marked(name: &str) -> ObjectMeta {
    ObjectMeta { annotations: [(AUTO_UPDATE.into(), "true".into())].into(), ..ObjectMeta::named("", name) }
}

fn levels() -> [PriorityLevelConfiguration; 8] {
    let limited = |shares, lendable, queues: Option<(i32, i32)>| {
        let queuing =
            queues.map(|(queues, hand_size)| QueuingConfiguration { queues, hand_size, queue_length_limit: 50 }.into());
        let limited = LimitedPriorityLevelConfiguration {
            nominal_concurrency_shares: Some(shares),
            limit_response: LimitResponse { type_: if queues.is_some() { "Queue" } else { "Reject" }.into(), queuing },
            lendable_percent: Some(lendable),
            borrowing_limit_percent: None,
        };
        PriorityLevelConfigurationSpec { type_: "Limited".into(), limited: Some(limited.into()), exempt: None }
    };
    let exempt = ExemptPriorityLevelConfiguration { nominal_concurrency_shares: Some(0), lendable_percent: Some(0) };
    [
        (
            "exempt",
            PriorityLevelConfigurationSpec { type_: "Exempt".into(), limited: None, exempt: Some(exempt.into()) },
        ),
        ("leader-election", limited(10, 0, Some((16, 4)))),
        ("node-high", limited(40, 25, Some((64, 6)))),
        ("system", limited(30, 33, Some((64, 6)))),
        ("workload-high", limited(40, 50, Some((128, 6)))),
        ("workload-low", limited(100, 90, Some((128, 6)))),
        ("global-default", limited(20, 50, Some((128, 6)))),
        ("catch-all", limited(5, 0, None)),
    ]
    .map(|(name, spec)| PriorityLevelConfiguration { metadata: marked(name), spec, ..Default::default() })
}

fn schemas() -> [FlowSchema; 11] {
    let (manager, scheduler) = (user("system:kube-controller-manager"), user("system:kube-scheduler"));
    let account = ServiceAccountSubject { namespace: "kube-system".into(), name: "*".into() };
    let system = Subject { kind: "ServiceAccount".into(), service_account: Some(account.into()), ..Subject::default() };
    let (everyone, nodes) = ([group("system:unauthenticated"), group("system:authenticated")], [group("system:nodes")]);
    let anything = |subjects: &[Subject]| rules(subjects, vec![on("*", "*", "*", true)], vec![at("*", "*")]);
    let leases = |verbs| on(verbs, "coordination.k8s.io", "leases", false);
    let probes = rules(&everyone, vec![], vec![at("get", "/healthz,/readyz,/livez")]);
    let elections =
        rules(&[manager.clone(), scheduler.clone(), system.clone()], vec![leases("get,create,update")], vec![]);
    let heartbeats = rules(&nodes, vec![on("*", "", "nodes,nodes/status", true), leases("*")], vec![]);
    let (by_user, by_namespace) = (Some("ByUser"), Some("ByNamespace"));
    [
        (1, "exempt", "exempt", None, anything(&[group("system:masters")])),
        (2, "probes", "exempt", None, probes),
        (100, "system-leader-election", "leader-election", by_user, elections),
        (400, "system-node-high", "node-high", by_user, heartbeats),
        (500, "system-nodes", "system", by_user, anything(&nodes)),
        (800, "kube-controller-manager", "workload-high", by_namespace, anything(&[manager])),
        (800, "kube-scheduler", "workload-high", by_namespace, anything(&[scheduler])),
        (900, "kube-system-service-accounts", "workload-high", by_namespace, anything(&[system])),
        (9000, "service-accounts", "workload-low", by_user, anything(&[group("system:serviceaccounts")])),
        (9900, "global-default", "global-default", by_user, anything(&everyone)),
        (10000, "catch-all", "catch-all", by_user, anything(&everyone)),
    ]
    .map(|(matching_precedence, name, level, method, rules)| {
        let spec = FlowSchemaSpec {
            priority_level_configuration: PriorityLevelConfigurationReference { name: level.into() },
            matching_precedence,
            distinguisher_method: method.map(|method| FlowDistinguisherMethod { type_: method.into() }.into()),
            rules: vec![rules],
        };
        FlowSchema { metadata: marked(name), spec, ..FlowSchema::default() }
    })
}

fn rules(
    subjects: &[Subject],
    resource_rules: Vec<ResourcePolicyRule>,
    non_resource_rules: Vec<NonResourcePolicyRule>,
) -> PolicyRulesWithSubjects {
    PolicyRulesWithSubjects { subjects: Some(subjects.into()), resource_rules, non_resource_rules }
}

fn user(name: &str) -> Subject {
    Subject { kind: "User".into(), user: Some(UserSubject { name: name.into() }.into()), ..Subject::default() }
}

fn group(name: &str) -> Subject {
    Subject { kind: "Group".into(), group: Some(GroupSubject { name: name.into() }.into()), ..Subject::default() }
}

/// In every namespace.
fn on(verbs: &str, group: &str, resources: &str, cluster_scope: bool) -> ResourcePolicyRule {
    let [verbs, api_groups, resources, namespaces] = [verbs, group, resources, "*"].map(|words| Some(list(words)));
    ResourcePolicyRule { verbs, api_groups, resources, cluster_scope, namespaces }
}

fn at(verbs: &str, paths: &str) -> NonResourcePolicyRule {
    NonResourcePolicyRule { verbs: Some(list(verbs)), non_resource_urls: Some(list(paths)) }
}

fn list(words: &str) -> Vec<String> {
    words.split(',').map(Into::into).collect()
}
