//! One pull, from a name to a record in the catalog.
//!
//! Every caller asks the registry for the manifest with its own credential. Only the work on layers is shared. They
//! download side by side into nameless files, and each is unpacked once it is verified and those below it are there.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use setpoint_runtime::{Credential, Image, blocking};
use tokio::io::BufWriter;
use tokio::sync::{Semaphore, watch};

use crate::catalog::{Catalog, Layer, Record};
use crate::digest::Digest;
use crate::documents::{self, Descriptor, Document, Manifest};
use crate::error::Failure;
use crate::platform::Processor;
use crate::reference::Version;
use crate::registry::Repository;
use crate::store::{Shared, Slot};
use crate::{Reference, layer};

/// How many indexes may lead to a manifest.
const MOST_INDEXES: usize = 4;
/// How many layers one pull downloads at once. Pulls do not share this, so a slow registry holds up no other.
const DOWNLOADS: usize = 3;

pub(crate) async fn pull(
    store: &Arc<Shared>,
    name: &Reference,
    credential: Option<&Credential>,
) -> Result<Image, Failure> {
    let repository = Repository::new(name, credential, &store.settings).await;
    if let Some(image) = unchanged(store, &repository, name).await {
        return Ok(image);
    }
    let (digest, manifest) = resolve(&repository, &name.version).await?;
    let id = manifest.config.digest.to_string();
    let known = store.catalog().images.get(&id).cloned();
    let mut claim = Claim { store: store.clone(), slots: Vec::new() };
    let record = match known.filter(|record| claim.take_present(record)) {
        Some(record) => Record { tags: Vec::new(), digests: Vec::new(), ..record },
        None => fetch(&repository, &manifest, &mut claim).await?,
    };
    let name = name.clone();
    // The claim goes along, and so lasts until the catalog has the layers even if the caller leaves.
    Ok(blocking(move || claim.change(|catalog| catalog.add(&id, record, &name, digest))).await?)
}

/// The image here, if `name` still leads to it. Docker Hub rations the fetching of manifests, but not this question.
async fn unchanged(store: &Shared, repository: &Repository, name: &Reference) -> Option<Image> {
    let id = store.catalog().named(name)?.id;
    let stated = name.at(repository.stated_digest(&name.version).await?);
    store.catalog().named(&stated).filter(|image| image.id == id)
}

/// The digest of what `version` names, and the manifest for this machine.
async fn resolve(repository: &Repository, version: &Version) -> Result<(Digest, Manifest), Failure> {
    let (digest, mut content) = repository.manifest(version).await?;
    for _ in 0..=MOST_INDEXES {
        let entry = match Document::parse(&content, Processor::HERE)? {
            Document::Manifest(manifest) => return Ok((digest, manifest)),
            Document::Index(entry) => entry,
        };
        (_, content) = repository.manifest(&Version::Digest(entry.digest.clone())).await?;
        if content.len() as u64 != entry.size {
            return Err(Failure::Lasting(format!("{} does not have its stated {} bytes", entry.digest, entry.size)));
        }
    }
    Err(Failure::Lasting(format!("its indexes are nested more than {MOST_INDEXES} deep")))
}

/// Gets the configuration and the missing layers, and syncs them.
async fn fetch(repository: &Repository, manifest: &Manifest, claim: &mut Claim) -> Result<Record, Failure> {
    let content = repository.document(&manifest.config).await?;
    let (config, contents) = documents::configuration(&content, manifest.layers.len())?;
    let mut wanted: Vec<_> = manifest.layers.iter().map(Some).zip(contents).collect();
    if wanted.is_empty() {
        // Overlayfs needs a lower folder.
        wanted.push((None, Digest::of(b"")));
    }
    let store = claim.store.clone();
    let (turns, done) = (&Semaphore::new(DOWNLOADS), watch::Sender::new(Vec::new()));
    let (mut work, mut below) = (FuturesOrdered::new(), None);
    for (height, (blob, content)) in wanted.into_iter().enumerate() {
        let chain = below.map_or_else(|| content.clone(), |below| Digest::of(format!("{below} {content}").as_bytes()));
        below = Some(chain.clone());
        let slot = claim.take(&chain);
        let job = Job { store: &store, repository, turns, blob, content, chain, height, done: done.subscribe() };
        work.push_back(async move { slot.get_or_try_init(|| job.run()).await.cloned() });
    }
    // A failure is seen in the layers' order, so those above a failed one need not be told.
    while let Some(layer) = work.next().await {
        let layer = layer?;
        done.send_modify(|layers| layers.push(layer));
    }
    let folder = store.folder.clone();
    blocking(move || Ok(rustix::fs::syncfs(File::open(folder)?)?)).await?;
    Ok(Record { config, layers: done.send_replace(Vec::new()), ..Record::default() })
}

/// The making of one layer.
struct Job<'a> {
    store: &'a Shared,
    repository: &'a Repository,
    turns: &'a Semaphore,
    blob: Option<&'a Descriptor>,
    content: Digest,
    chain: Digest,
    /// How many layers are below it.
    height: usize,
    /// The image's layers that are there so far.
    done: watch::Receiver<Vec<Layer>>,
}

impl Job<'_> {
    async fn run(mut self) -> Result<Layer, Failure> {
        let mut file = self.download().await?;
        let below: Vec<_> = {
            let done = self.done.wait_for(|layers| layers.len() == self.height).await;
            let done = done.map_err(|_| Failure::Lasting("the pull was abandoned".into()))?;
            done.iter().map(|layer| self.store.layer_path(layer.number)).collect()
        };
        let number = self.store.new_layer_number();
        let (path, content) = (self.store.layer_path(number), self.content.clone());
        let waiting = Arc::new(());
        let waiter = Arc::downgrade(&waiting);
        let unpacked = blocking(move || {
            fs::create_dir(&path)?;
            let draft = Draft(Some(path.clone()));
            file.rewind()?;
            Ok((layer::unpack(file, &content, &path, &below, || waiter.strong_count() > 0)?, draft))
        });
        let shown = self.blob.map_or(&self.content, |blob| &blob.digest);
        let failed = |error| Failure::Lasting(format!("cannot unpack the layer {shown}: {error}"));
        let (bytes, draft) = unpacked.await.map_err(failed)?;
        draft.keep();
        Ok(Layer { chain: self.chain, number, bytes })
    }

    async fn download(&self) -> Result<File, Failure> {
        let _turn = self.turns.acquire().await;
        let folder = self.store.folder.clone();
        let (room, file) =
            blocking(move || Ok((rustix::fs::statvfs(&folder)?, tempfile::tempfile_in(folder)?))).await?;
        let Some(blob) = self.blob else { return Ok(file) };
        // A file system with no fixed size has no blocks.
        let free = if room.f_blocks == 0 { u64::MAX } else { room.f_bavail.saturating_mul(room.f_frsize) };
        for (most, what) in [(layer::LARGEST, "the limit"), (free, "the free space")] {
            if blob.size > most {
                let Descriptor { digest, size, .. } = blob;
                return Err(Failure::Lasting(format!("the layer {digest} has {size} bytes, and {what} is {most}")));
            }
        }
        let mut sink = BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
        self.repository.download(blob, &mut sink).await?;
        Ok(sink.into_inner().into_std().await)
    }
}

/// A layer's folder, which is deleted unless it is kept.
struct Draft(Option<PathBuf>);

impl Draft {
    fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(path) = self.0.take() {
            in_background(move || fs::remove_dir_all(path));
        }
    }
}

/// Keeps a pull's layers from being swept. However the pull ends, those that no image has are swept afterwards.
struct Claim {
    store: Arc<Shared>,
    slots: Vec<Slot>,
}

impl Claim {
    fn change<T>(self, edit: impl FnOnce(&mut Catalog) -> T) -> io::Result<T> {
        self.store.change(edit)
    }

    fn take(&mut self, chain: &Digest) -> Slot {
        let slot = self.store.slot(chain);
        self.slots.push(slot.clone());
        slot
    }

    /// Takes the layers of `record`, and says whether they are all still there.
    fn take_present(&mut self, record: &Record) -> bool {
        record.layers.iter().all(|layer| self.take(&layer.chain).get() == Some(layer))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !std::mem::take(&mut self.slots).is_empty() {
            let store = self.store.clone();
            in_background(move || store.sweep());
        }
    }
}

/// What this fails to delete goes when the store is next opened.
fn in_background(delete: impl FnOnce() -> io::Result<()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn_blocking(move || {
            if let Err(error) = delete() {
                tracing::warn!("cannot delete an unused image layer: {error}");
            }
        });
    }
}
