//! Lists the node's images in its status, and removes unused ones when their disk fills.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::ContainerImage;
use setpoint_runtime::{Error, Image};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::host::{Disk, Level};
use super::settings::Settings;
use super::{Machine, blocking, runs};

/// The time between looks while no pod shows a new image.
const PERIOD: Duration = Duration::from_secs(60);
/// The least time between looks, so that many pods that start together cost one write of the Node.
const PAUSE: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 50;
const MOST_NAMES: usize = 5;

/// When images came and were used, as far as this process has seen.
#[derive(Default)]
pub(super) struct History {
    /// By ID. `None` until the first list; an image in that has no time.
    arrived: Option<HashMap<String, Option<Instant>>>,
    /// By the `imageID` in pods' statuses.
    used: HashMap<String, Instant>,
}

impl History {
    fn observe(&mut self, images: &[Image], now: Instant) {
        let arrival = |id| self.arrived.as_ref().and_then(|known| known.get(id).copied().unwrap_or(Some(now)));
        self.arrived = Some(images.iter().map(|image| (image.id.clone(), arrival(&image.id))).collect());
        let present: BTreeSet<_> = images.iter().flat_map(identities).collect();
        self.used.retain(|name, used| present.contains(name) || now.duration_since(*used) < PERIOD);
    }

    /// The images that may be removed, the least recently used first.
    fn spare(
        &self,
        mut images: Vec<Image>,
        needed: &BTreeSet<String>,
        least_age: Duration,
        now: Instant,
    ) -> Vec<Image> {
        let arrived = |image: &Image| self.arrived.as_ref()?.get(&image.id).copied()?;
        let is_young = |image: &Image| arrived(image).is_some_and(|arrived| now.duration_since(arrived) < least_age);
        images.retain(|image| !image.pinned && !needed.contains(&image.id) && !is_young(image));
        images.sort_by_key(|image| (identities(image).filter_map(|name| self.used.get(name)).max(), arrived(image)));
        images
    }
}

/// What a pod's status may call an image.
fn identities(image: &Image) -> impl Iterator<Item = &String> {
    image.digests.iter().chain([&image.id])
}

impl Machine {
    pub(super) async fn keep_images(&self) {
        let appeared = Arc::new(Notify::new());
        let (machine, notify) = (Arc::downgrade(&self.0), Arc::clone(&appeared));
        self.0.context.pods.on_change(move |before, after| {
            let Some(machine) = machine.upgrade() else {
                return;
            };
            for (_, status) in before.into_iter().chain(after).flat_map(|pod| runs(pod)) {
                if machine.images.lock().used.insert(status.image_id.clone(), Instant::now()).is_none() {
                    notify.notify_one();
                }
            }
        });
        self.0.context.pods.synced().await;
        let mut was_stuck = false;
        loop {
            if let Err(error) = self.list_images().await {
                tracing::debug!(%error, "cannot list the images");
            }
            let storage = self.0.storage.lock().clone();
            let disk = blocking(move || Disk::of(&storage)).await;
            let wanted = disk.map_or(0, |disk| excess(disk.bytes, self.settings()));
            let freed = self.remove_unused_images(wanted).await;
            if freed < wanted && !was_stuck {
                let what = format!("should free {wanted} bytes on its image disk, and unused images gave {freed}");
                self.tell("Warning", "FreeDiskSpaceFailed", &what);
            }
            was_stuck = freed < wanted;
            sleep(PAUSE).await;
            timeout(PERIOD, appeared.notified()).await.ok();
        }
    }

    async fn list_images(&self) -> Result<Vec<Image>, Error> {
        let images = self.0.context.images.list().await?;
        self.0.images.lock().observe(&images, Instant::now());
        self.learn(|facts| facts.images = Some(listed(&images)));
        Ok(images)
    }

    /// Removes images until `wanted` bytes are freed, or none is left to remove. Returns the bytes freed.
    pub(super) async fn remove_unused_images(&self, wanted: u64) -> u64 {
        // Until the pods are known, any image may be needed.
        if wanted == 0 || !self.0.context.pods.is_synced() {
            return 0;
        }
        let spare = self.spare_images().await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot tell which images are unused");
            Vec::new()
        });
        let mut freed = 0_u64;
        for image in spare {
            if freed >= wanted {
                break;
            }
            match self.0.context.images.remove(&image.id).await {
                Ok(()) => {
                    tracing::info!(id = image.id, names = ?image.tags, "removed an unused image");
                    freed = freed.saturating_add(image.bytes);
                }
                Err(error) => {
                    tracing::warn!(id = image.id, %error, "cannot remove an unused image")
                }
            }
        }
        if freed > 0 {
            self.list_images().await.ok();
        }
        freed
    }

    async fn spare_images(&self) -> Result<Vec<Image>, Error> {
        let context = &self.0.context;
        let images = self.list_images().await?;
        let states = context.runtime.pods().await?;
        let mut needed: BTreeSet<_> = states.into_iter().flat_map(|pod| pod.containers).map(|run| run.image).collect();
        // A pod also needs the images of containers that it has yet to start.
        let pods = context.pods.all();
        let specs = pods.iter().filter(|pod| !pod.is_finished()).map(|pod| &pod.spec);
        let containers = specs.flat_map(|spec| spec.containers().iter().chain(&spec.init_containers));
        let names: BTreeSet<_> = containers.map(|container| &container.image).collect();
        for name in names {
            match context.images.find(name).await {
                Ok(image) => needed.extend(image.map(|image| image.id)),
                Err(error @ Error::Unavailable(_)) => return Err(error),
                // One pod's wrong name must not stop the clean-up.
                Err(error) => tracing::debug!(name, %error, "cannot look for an image"),
            }
        }
        Ok(self.0.images.lock().spare(images, &needed, self.settings().images_least_age, Instant::now()))
    }
}

/// The bytes to free, once use has reached the high mark, to get down to the low one.
fn excess(disk: Level, settings: &Settings) -> u64 {
    let used = disk.capacity.saturating_sub(disk.available);
    let mark = |percent: u8| disk.capacity / 100 * u64::from(percent);
    let is_due = settings.images_high_percent < 100 && used >= mark(settings.images_high_percent);
    if is_due { used.saturating_sub(mark(settings.images_low_percent)) } else { 0 }
}

/// The largest images, for the scheduler to prefer this node by.
fn listed(images: &[Image]) -> Vec<ContainerImage> {
    let mut images = Vec::from_iter(images);
    images.sort_by_key(|image| (Reverse(image.bytes), &image.id));
    let entry = |image: &Image| {
        let mut names: Vec<_> = image.digests.iter().chain(&image.tags).cloned().collect();
        // A runtime may list them in any order, which must not count as a change.
        names.sort_by_key(|name| (!name.contains('@'), name.clone()));
        names.truncate(MOST_NAMES);
        let names = Some(names).filter(|names| !names.is_empty());
        ContainerImage { names, size_bytes: image.bytes.try_into().unwrap_or(i64::MAX) }
    };
    images.into_iter().take(MOST_LISTED).map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(id: &str) -> Image {
        Image { id: id.into(), digests: vec![format!("app@{id}")], ..Image::default() }
    }

    #[test]
    fn the_least_recently_used_goes_first_and_the_pinned_needed_and_young_stay() {
        let began = Instant::now();
        let at = |seconds| began + Duration::from_secs(seconds);
        let mut images = ["recent", "earlier", "never", "needed"].map(image).to_vec();
        images.push(Image { pinned: true, ..image("pinned") });
        let mut history = History::default();
        history.observe(&images, at(0));
        history.used.extend([("app@recent".into(), at(9)), ("earlier".into(), at(5))]);
        images.push(image("young"));
        history.observe(&images, at(10));
        let spare = |now| {
            let spare = history.spare(images.clone(), &["needed".into()].into(), Duration::from_secs(120), at(now));
            spare.into_iter().map(|image| image.id).collect::<Vec<_>>()
        };
        assert_eq!(spare(11), ["never", "earlier", "recent"]);
        assert_eq!(spare(130), ["never", "young", "earlier", "recent"]);
    }

    #[test]
    fn an_image_that_is_gone_is_forgotten() {
        let (mut history, now) = (History::default(), Instant::now());
        history.used.extend([("app@kept".into(), now), ("app@gone".into(), now)]);
        history.observe(&[image("kept")], now + PERIOD);
        assert_eq!(Vec::from_iter(history.used.keys()), ["app@kept"]);
    }

    #[test]
    fn clean_up_starts_at_the_high_mark_and_aims_for_the_low_one() {
        let mut settings = Settings::default();
        let to_free = |available, settings: &Settings| excess(Level { capacity: 1000, available }, settings);
        assert_eq!([151, 150, 0].map(|available| to_free(available, &settings)), [0, 50, 200]);
        settings.images_high_percent = 100;
        assert_eq!(to_free(0, &settings), 0);
    }

    #[test]
    fn the_status_lists_the_largest_images_with_digests_first() {
        let tags = Vec::from_iter(('a'..='f').rev().map(|tag| format!("app:{tag}")));
        let images = Vec::from_iter((0..60).map(|bytes| Image { bytes, tags: tags.clone(), ..image("x") }));
        let listed = listed(&images);
        assert_eq!((listed.len(), listed[0].size_bytes), (50, 59));
        assert_eq!(listed[0].names.as_deref().unwrap(), ["app@x", "app:a", "app:b", "app:c", "app:d"]);
    }
}
