//! The images on disk, and who uses them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use setpoint_runtime::{Credential, Error, Image, Images, async_trait, blocking};
use tokio::sync::OnceCell;

use crate::catalog::{Catalog, Layer, describe};
use crate::digest::Digest;
use crate::{Config, Reference, Settings, pull};

/// A folder of images. Only one process may have it open.
pub struct Store(Arc<Shared>);

/// An image, ready to be mounted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unpacked {
    /// Folders for overlayfs, lowest first. There is at least one, none comes twice, and all have the same parent.
    pub layers: Vec<PathBuf>,
    pub config: Config,
    /// The image's name with a digest.
    pub digest: String,
}

/// A layer that is on disk, or will be. Pulls that need the same one share it, and it is not deleted while they do.
pub(crate) type Slot = Arc<OnceCell<Layer>>;

pub(crate) struct Shared {
    pub(crate) folder: PathBuf,
    pub(crate) settings: Settings,
    next_layer: AtomicU64,
    /// Never held during I/O.
    state: Mutex<State>,
    /// Held while the catalog is changed, on a thread that may block.
    writing: Mutex<()>,
    /// Held through a sweep, so that the room is free when any of them returns.
    sweeping: Mutex<()>,
}

struct State {
    catalog: Arc<Catalog>,
    /// By chain.
    slots: HashMap<Digest, Slot>,
    /// Each holder's image.
    holds: BTreeMap<String, String>,
}

impl Store {
    /// Opens or makes the store, and deletes what a crash left behind. This blocks.
    pub fn open(folder: impl AsRef<Path>, settings: Settings) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let opened = std::path::absolute(folder).and_then(|folder| Shared::open(folder, settings));
        let failed = |error| Error::Failed(format!("cannot open the image store in {}: {error}", folder.display()));
        opened.map(|shared| Self(Arc::new(shared))).map_err(failed)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Keeps an image's layers on disk until `holder` is released, even if the image is removed or the process ends.
    /// A holder is a file name, and holds one image.
    pub async fn hold(&self, image_id: &str, holder: &str) -> Result<Unpacked, Error> {
        let link = self.0.hold_path(holder)?;
        let unpacked = {
            let mut state = self.0.state.lock();
            let record = state.catalog.present(image_id).ok_or_else(|| Error::NotFound(format!("image {image_id}")))?;
            let layers = record.layers.iter().map(|layer| self.0.layer_path(layer.number)).collect();
            let digest = record.digests.first().cloned().unwrap_or_default();
            let unpacked = Unpacked { layers, config: record.config.clone(), digest };
            state.holds.insert(holder.to_owned(), image_id.to_owned());
            unpacked
        };
        // It is not synced: no container outlives a loss of power.
        let id = image_id.to_owned();
        self.on_disk(move |_| remove_link(&link).and_then(|()| symlink(id, &link))).await?;
        Ok(unpacked)
    }

    /// Ends a hold, if there is one.
    pub async fn release(&self, holder: &str) -> Result<(), Error> {
        let (link, holder) = (self.0.hold_path(holder)?, holder.to_owned());
        self.on_disk(move |shared| {
            remove_link(&link)?;
            let id = shared.state.lock().holds.remove(&holder);
            if id.is_some_and(|id| shared.catalog().present(&id).is_none()) { shared.sweep() } else { Ok(()) }
        })
        .await
    }

    pub fn holders(&self) -> Vec<String> {
        self.0.state.lock().holds.keys().cloned().collect()
    }

    async fn on_disk(&self, work: impl FnOnce(&Shared) -> io::Result<()> + Send + 'static) -> Result<(), Error> {
        let shared = self.0.clone();
        let failed = |error| Error::Failed(format!("cannot change {}: {error}", self.folder().display()));
        blocking(move || work(&shared)).await.map_err(failed)
    }
}

#[async_trait]
impl Images for Store {
    async fn find(&self, name: &str) -> Result<Option<Image>, Error> {
        let catalog = self.0.catalog();
        match catalog.present(name) {
            Some(record) => Ok(Some(describe((&name.to_owned(), record)))),
            None if Digest::try_from(name.to_owned()).is_ok() => Ok(None),
            None => Ok(catalog.named(&name.parse()?)),
        }
    }

    async fn pull(&self, name: &str, credential: Option<&Credential>) -> Result<Image, Error> {
        let name: Reference = name.parse()?;
        let pulled = pull::pull(&self.0, &name, credential).await;
        pulled.map_err(|failure| Error::Failed(format!("cannot pull {name}: {failure}")))
    }

    async fn list(&self) -> Result<Vec<Image>, Error> {
        Ok(self.0.catalog().images.iter().filter(|(_, record)| record.is_present()).map(describe).collect())
    }

    async fn remove(&self, id: &str) -> Result<(), Error> {
        let id = id.to_owned();
        self.on_disk(move |shared| {
            shared.change(|catalog| {
                if let Some(record) = catalog.images.get_mut(&id) {
                    (record.tags, record.digests) = Default::default();
                }
            })?;
            shared.sweep()
        })
        .await
    }
}

impl Shared {
    fn open(folder: PathBuf, settings: Settings) -> io::Result<Self> {
        let catalog = Catalog::load(&folder)?;
        // Layers hold set-user-ID programs and devices, which the host's users must not reach.
        fs::create_dir_all(&folder)?;
        for part in ["layers", "holds"] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(part))?;
        }
        let numbers: HashSet<_> = catalog.layers().map(|layer| layer.number).collect();
        for entry in fs::read_dir(folder.join("layers"))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().parse().is_ok_and(|number| !numbers.contains(&number)) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        let mut holds = BTreeMap::new();
        for entry in fs::read_dir(folder.join("holds"))? {
            let entry = entry?;
            if let Ok(id) = fs::read_link(entry.path()) {
                holds.insert(entry.file_name().to_string_lossy().into_owned(), id.to_string_lossy().into_owned());
            }
        }
        let slots = catalog.layers().map(|layer| (layer.chain.clone(), Arc::new(layer.clone().into()))).collect();
        let shared = Self {
            folder,
            settings,
            next_layer: AtomicU64::new(numbers.into_iter().max().map_or(1, |last| last.saturating_add(1))),
            state: Mutex::new(State { catalog: Arc::new(catalog), slots, holds }),
            writing: Mutex::new(()),
            sweeping: Mutex::new(()),
        };
        shared.sweep()?;
        Ok(shared)
    }

    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.state.lock().catalog.clone()
    }

    pub(crate) fn slot(&self, chain: &Digest) -> Slot {
        self.state.lock().slots.entry(chain.clone()).or_default().clone()
    }

    pub(crate) fn new_layer_number(&self) -> u64 {
        self.next_layer.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn layer_path(&self, number: u64) -> PathBuf {
        self.folder.join("layers").join(number.to_string())
    }

    fn hold_path(&self, holder: &str) -> Result<PathBuf, Error> {
        if Path::new(holder).file_name().is_none_or(|name| name != holder) {
            return Err(Error::Refused(format!("{holder:?} cannot hold an image: it is not a file name")));
        }
        Ok(self.folder.join("holds").join(holder))
    }

    /// Edits the catalog. Nobody sees the result before it is on disk. This blocks.
    pub(crate) fn change<T>(&self, edit: impl FnOnce(&mut Catalog) -> T) -> io::Result<T> {
        let _writing = self.writing.lock();
        let old = self.catalog();
        let mut new = Catalog::clone(&old);
        let outcome = edit(&mut new);
        if new != *old {
            new.save(&self.folder)?;
            self.state.lock().catalog = Arc::new(new);
        }
        Ok(outcome)
    }

    /// Forgets the removed images that nothing holds, and deletes the layers that no image or pull needs. This blocks.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let _sweeping = self.sweeping.lock();
        self.change(|catalog| {
            let held: HashSet<_> = self.state.lock().holds.values().cloned().collect();
            catalog.images.retain(|id, record| record.is_present() || held.contains(id));
        })?;
        let unused: Vec<_> = {
            let State { catalog, slots, .. } = &mut *self.state.lock();
            let needed: HashSet<_> = catalog.layers().map(|layer| &layer.chain).collect();
            let unused = slots.extract_if(|chain, slot| !needed.contains(chain) && Arc::strong_count(slot) == 1);
            unused.filter_map(|(_, slot)| Some(slot.get()?.number)).collect()
        };
        unused.into_iter().try_for_each(|number| fs::remove_dir_all(self.layer_path(number)))
    }
}

fn remove_link(link: &Path) -> io::Result<()> {
    fs::remove_file(link).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
