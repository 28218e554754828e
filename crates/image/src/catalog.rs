//! The list of images, and its file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use setpoint_runtime::Image;

use crate::digest::Digest;
use crate::reference::Version;
use crate::{Config, Reference};

const FILE: &str = "catalog.json";
/// The version of the whole folder's layout.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    format: u32,
    /// By ID.
    pub(crate) images: BTreeMap<String, Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) tags: Vec<String>,
    /// Empty once the image is removed. The record then stays until nothing holds it.
    pub(crate) digests: Vec<String>,
    pub(crate) config: Config,
    /// Lowest first.
    pub(crate) layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// Covers its content and that of all layers below, on which its folder depends.
    pub(crate) chain: Digest,
    /// Its folder's name. That is short because a mount's options, which list the folders, must fit in a page.
    pub(crate) number: u64,
    pub(crate) bytes: u64,
}

impl Catalog {
    pub(crate) fn load(folder: &Path) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Preface {
            format: u32,
        }

        let text = match fs::read(folder.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { format: FORMAT, images: BTreeMap::new() });
            }
            outcome => outcome?,
        };
        let damaged = |error| io::Error::other(format!("{FILE} is damaged: {error}"));
        match serde_json::from_slice(&text).map_err(damaged)? {
            Preface { format: FORMAT } => serde_json::from_slice(&text).map_err(damaged),
            Preface { format } => {
                Err(io::Error::other(format!("it has format {format}, and this version of setpoint reads {FORMAT}")))
            }
        }
    }

    pub(crate) fn save(&self, folder: &Path) -> io::Result<()> {
        let draft = folder.join(FILE).with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(draft, folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }

    pub(crate) fn present(&self, id: &str) -> Option<&Record> {
        self.images.get(id).filter(|record| record.is_present())
    }

    pub(crate) fn named(&self, name: &Reference) -> Option<Image> {
        let name = name.to_string();
        let mut images = self.images.iter();
        images.find(|(_, record)| record.tags.contains(&name) || record.digests.contains(&name)).map(describe)
    }

    pub(crate) fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.images.values().flat_map(|record| &record.layers)
    }

    /// Notes that `name` led to the manifest `digest` of the image `id`. A tag leaves the image that had it.
    pub(crate) fn add(&mut self, id: &str, unnamed: Record, name: &Reference, digest: Digest) -> Image {
        let tag = matches!(name.version, Version::Tag(_)).then(|| name.to_string());
        for (_, other) in self.images.iter_mut().filter(|(other, _)| *other != id) {
            other.tags.retain(|old| Some(old) != tag.as_ref());
        }
        let record = self.images.entry(id.to_owned()).or_insert(unnamed);
        for (names, new) in [(&mut record.tags, tag), (&mut record.digests, Some(name.at(digest).to_string()))] {
            let new = new.filter(|new| !names.contains(new));
            names.extend(new);
        }
        describe((&id.to_owned(), record))
    }
}

impl Record {
    pub(crate) fn is_present(&self) -> bool {
        !self.digests.is_empty()
    }
}

pub(crate) fn describe((id, record): (&String, &Record)) -> Image {
    Image {
        id: id.clone(),
        tags: record.tags.clone(),
        digests: record.digests.clone(),
        bytes: record.layers.iter().map(|layer| layer.bytes).sum(),
        user: record.config.user.split(':').next().unwrap_or_default().to_owned(),
        pinned: false,
    }
}
