//! Favours the nodes that have a pod's images already.

use super::Merits;
use crate::cluster::{Cluster, hash};
use crate::demand::Demand;
use crate::hosts::Host;

const MEBIBYTE: f64 = 1024.0 * 1024.0;
/// A download of less is too quick to matter.
const NEGLIGIBLE: f64 = 23.0 * MEBIBYTE;
/// This much for each container earns the whole score.
const AMPLE: f64 = 1000.0 * MEBIBYTE;

/// An image counts for less the fewer nodes have it, or the first node to pull it would get all of its pods.
pub(super) fn score(pod: &Demand, cluster: &Cluster, feasible: &[&Host]) -> Merits {
    let (spec, hosts) = (&pod.pod.spec, &cluster.hosts);
    let images = spec.init_containers.iter().chain(spec.containers()).map(|container| name_of(&container.image));
    let shares = Vec::from_iter(images.map(|image| (image, hosts.copies_of(image) as f64 / hosts.all().len() as f64)));
    if shares.iter().all(|&(_, share)| share == 0.0) {
        return Vec::new();
    }
    let merit = |host: &&Host| {
        let saved: f64 = shares.iter().filter_map(|(image, share)| Some(*host.images.get(image)? as f64 * share)).sum();
        ((saved - NEGLIGIBLE) / (AMPLE * shares.len() as f64 - NEGLIGIBLE)).clamp(0.0, 1.0)
    };
    feasible.iter().map(merit).collect()
}

/// A node lists an image with its tag.
fn name_of(image: &str) -> u64 {
    let has_tag = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if has_tag { hash(image) } else { hash(format!("{image}:latest")) }
}
