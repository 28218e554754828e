//! Fills a cluster with nodes and pods.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use caller::Caller;
use http::Method;
use serde_json::json;

use crate::api::{ALL_PODS, Api, MERGE_PATCH, NAMESPACES, NODES, PODS, deployments};
use crate::census::{Census, Counts, Pod};
use crate::cluster::{Cluster, Spent};
use crate::load::{each, poll};
use crate::wire::Encoding;
use crate::{Result, objects};

/// Several times what any target allows.
pub(crate) const LIMIT: Duration = Duration::from_secs(30 * 60);
/// In every pod, and near its end, so it shows that a reply is more than metadata.
pub(crate) const POD_TEXT: &str = "Burstable";
/// Not an administrator, who would pass by both RBAC and the queues of priority and fairness.
pub(crate) const USER: &str = "bench";
pub(crate) const REPLICAS: usize = 100;
const DEPLOYMENTS_IN_A_NAMESPACE: usize = 30;

pub(crate) fn node_name(number: usize) -> String {
    format!("node-{number}")
}

/// Node objects that are ready for pods.
pub(crate) async fn add_nodes(api: &Api, count: usize) -> Result {
    each(0..count, 32, async |number| {
        let name = node_name(number);
        api.create(NODES, &objects::node(&name)).await?;
        // Admission taints a new node, and there may be no controller to undo that.
        let patch = (MERGE_PATCH, r#"{"spec":{"taints":null}}"#.into());
        api.write(Method::PATCH, &format!("{NODES}/{name}"), patch, (&name, "")).await
    })
    .await?;
    await_nodes(api, count).await
}

/// Waits until there are `count` nodes, and none is tainted.
pub(crate) async fn await_nodes(api: &Api, count: usize) -> Result {
    let start = Instant::now();
    poll(LIMIT, "the nodes", async || {
        let mut ready = 0;
        api.list(NODES, |node| {
            ready += usize::from(node.contains("KubeletReady") && !node.contains("NoSchedule"));
            Ok(())
        })
        .await?;
        if ready != count {
            // A list of thousands of nodes is too dear to repeat at once.
            tokio::time::sleep(start.elapsed().min(Duration::from_secs(1))).await;
        }
        Ok((ready == count).then_some(()))
    })
    .await
}

/// Gives [`USER`] all rights, through RBAC.
pub(crate) async fn sign_in(cluster: &Cluster) -> Result<Caller> {
    let binding = json!({
        "metadata": {"name": USER},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": USER}],
    });
    cluster.connect().await?.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding).await?;
    let user = cluster.caller(USER, "users")?;
    let api = Api::connect(&user, 1, Encoding::Json).await?;
    poll(LIMIT, "the user's rights", async || Ok((api.status(PODS).await? == 200).then_some(()))).await?;
    Ok(user)
}

/// One connection of that user's, with JSON.
pub(crate) async fn connect_as_user(cluster: &Cluster) -> Result<Api> {
    Api::connect(&sign_in(cluster).await?, 1, Encoding::Json).await
}

/// What pods need, where no controller makes it.
pub(crate) async fn add_service_account(api: &Api) -> Result {
    api.create("/api/v1/namespaces/default/serviceaccounts", &objects::named("default")).await.map(drop)
}

/// The namespaces that [`deploy`] fills with this many pods.
pub(crate) fn namespaces(pods: usize) -> Vec<String> {
    (0..pods.div_ceil(REPLICAS * DEPLOYMENTS_IN_A_NAMESPACE)).map(|number| format!("team-{number}")).collect()
}

/// One Deployment.
pub(crate) struct App {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) replicas: usize,
}

/// Those that [`deploy`] makes for this many pods.
pub(crate) fn apps(pods: usize) -> Vec<App> {
    let namespaces = namespaces(pods);
    let app = |number: usize| App {
        namespace: namespaces[number / DEPLOYMENTS_IN_A_NAMESPACE].clone(),
        name: format!("app-{number}"),
        replicas: REPLICAS.min(pods - number * REPLICAS),
    };
    (0..pods.div_ceil(REPLICAS)).map(app).collect()
}

/// Returns when pods can be created in them.
pub(crate) async fn add_namespaces(api: &Api, names: &[String]) -> Result {
    each(0..names.len(), 8, async |number| {
        api.create(NAMESPACES, &objects::named(&names[number])).await?;
        let account = format!("{NAMESPACES}/{}/serviceaccounts/default", names[number]);
        poll(LIMIT, &account, async || Ok((api.status(&account).await? == 200).then_some(()))).await
    })
    .await
    .map(drop)
}

/// Makes `pods` pods through Deployments, and watches `path` until `is_done`. The cost runs from the first Deployment.
pub(crate) async fn deploy(
    cluster: &Cluster,
    pods: usize,
    path: &str,
    is_done: impl Fn(Counts) -> bool,
) -> Result<(Census, Spent)> {
    let (api, apps) = (cluster.connect().await?, apps(pods));
    add_namespaces(&api, &namespaces(pods)).await?;
    let mut census = Census::take(&api, path).await?;
    let creates = each(0..apps.len(), 4, async |number| {
        let App { namespace, name, replicas } = &apps[number];
        api.create(&deployments(namespace), &objects::deployment(name, *replicas)).await
    });
    let (_, spent) = cluster.spend(async { tokio::try_join!(census.until(cluster, LIMIT, is_done), creates) }).await?;
    Ok((census, spent))
}

/// The same, until all are Running.
pub(crate) async fn run_pods(cluster: &Cluster, pods: usize) -> Result<(Vec<Pod>, Spent)> {
    let (census, spent) = deploy(cluster, pods, ALL_PODS, |counts| counts == Counts::all_running(pods)).await?;
    Ok((placed(census)?, spent))
}

/// Waits until there are just `count` pods, all Running.
pub(crate) async fn settle(cluster: &Cluster, count: usize) -> Result<Vec<Pod>> {
    let mut census = Census::take(&cluster.connect().await?, ALL_PODS).await?;
    census.until(cluster, LIMIT, |counts| counts == Counts::all_running(count)).await?;
    placed(census)
}

/// The pods, unless a node has more than fit.
pub(crate) fn placed(census: Census) -> Result<Vec<Pod>> {
    let pods = census.into_pods();
    if let Some((node, names)) = by_node(&pods).into_iter().find(|(_, names)| names.len() > objects::NODE_PODS) {
        return Err(format!("the node {node:?} has {} pods, which is more than fit", names.len()).into());
    }
    Ok(pods)
}

/// The names of each node's pods.
pub(crate) fn by_node(pods: &[Pod]) -> HashMap<&str, Vec<&str>> {
    let mut nodes = HashMap::<_, Vec<_>>::new();
    for pod in pods {
        nodes.entry(pod.node.as_str()).or_default().push(pod.name.as_str());
    }
    nodes
}
