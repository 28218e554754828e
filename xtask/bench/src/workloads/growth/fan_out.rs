//! Work whose controllers look at many objects for each that they write: Services, and a DaemonSet.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{AT_ONCE, Loaded, SMALL_NAMESPACE, SMALL_PODS};
use crate::api::NAMESPACES;
use crate::census::{Census, Counts};
use crate::load::{each, poll};
use crate::population::{App, LIMIT, apps};
use crate::report::Figure;
use crate::{Result, objects};

/// The controllers look at each Service again a second after they have written for it. That is a part of its cost, and
/// would otherwise be charged to whatever is measured next.
const SECOND_LOOK: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Slices {
    items: Vec<Slice>,
}

#[derive(Deserialize)]
struct Slice {
    endpoints: Option<Vec<IgnoredAny>>,
}

impl Loaded {
    /// Gives each Deployment a Service, and waits until EndpointSlices list all the pods.
    pub(super) async fn services(&self) -> Result<Figure> {
        let apps = apps(self.pods.len() - SMALL_PODS);
        let work = each(0..apps.len(), AT_ONCE, async |number| {
            let App { namespace, name, replicas } = &apps[number];
            self.api.create(&format!("{NAMESPACES}/{namespace}/services"), &objects::service(name)).await?;
            let slices = format!(
                "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices\
                 ?labelSelector=kubernetes.io/service-name%3D{name}"
            );
            poll(LIMIT, &slices, async || {
                let found = self.api.parse::<Slices>(&slices).await?.items;
                let listed = found.iter().flat_map(|slice| &slice.endpoints).flatten().count();
                Ok((listed == *replicas).then_some(()))
            })
            .await
        });
        let work = async {
            work.await?;
            tokio::time::sleep(SECOND_LOOK).await;
            Ok(())
        };
        self.cpu("A Service for each Deployment, CPU per pod", self.pods.len(), work).await
    }

    /// Waits until a DaemonSet's pod is Running on each of `nodes`.
    pub(super) async fn daemon_set(&self, nodes: usize) -> Result<Figure> {
        let mut census = Census::take(&self.api, &format!("{NAMESPACES}/{SMALL_NAMESPACE}/pods")).await?;
        let work = async {
            let sets = format!("/apis/apps/v1/namespaces/{SMALL_NAMESPACE}/daemonsets");
            self.api.create(&sets, &objects::daemon_set("agent")).await?;
            census.until(&self.cluster, LIMIT, |counts| counts == Counts::all_running(SMALL_PODS + nodes)).await
        };
        self.cpu("A DaemonSet, CPU per pod", nodes, work).await
    }
}
