//! The JSON that describes an image, in OCI's form and in Docker's.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::digest::Digest;
use crate::error::{Failure, excerpt};
use crate::platform::{Platform, Processor};

pub(crate) const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONFIG_TYPES: [&str; 3] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
];
const MOST_LAYERS: usize = 256;

/// Points at a document or a layer.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    media_type: String,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    platform: Option<Platform>,
}

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) config: Descriptor,
    pub(crate) layers: Vec<Descriptor>,
}

/// What a name or a descriptor leads to.
#[derive(Debug)]
pub(crate) enum Document {
    /// An index, with its entry for this machine.
    Index(Descriptor),
    Manifest(Manifest),
}

impl Document {
    /// Goes by the content alone: a digest does not cover the `Content-Type` header.
    pub(crate) fn parse(content: &[u8], processor: Processor) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Either {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }

        match json(content, "manifest")? {
            Either { schema_version: 2, manifests: Some(entries), config: None, layers: None } => {
                choose(&entries, processor).map(Self::Index)
            }
            Either { schema_version: 2, manifests: None, config: Some(config), layers } => {
                Manifest { config, layers: layers.unwrap_or_default() }.checked().map(Self::Manifest)
            }
            Either { schema_version: 2, .. } => Err(lasting("the manifest must describe either an index or an image")),
            Either { schema_version, .. } => {
                Err(lasting(format!("the manifest has schema version {schema_version}, and only 2 is supported")))
            }
        }
    }
}

impl Manifest {
    fn checked(self) -> Result<Self, Failure> {
        let kind = &self.config.media_type;
        if !CONFIG_TYPES.contains(&kind.as_str()) {
            return Err(lasting(format!("it is not a container image, but {:?}", excerpt(kind.as_bytes()))));
        }
        if self.layers.len() > MOST_LAYERS {
            return Err(lasting(format!("it has {} layers, and the limit is {MOST_LAYERS}", self.layers.len())));
        }
        if self.layers.iter().any(|layer| layer.media_type.ends_with("+encrypted")) {
            return Err(lasting("encrypted layers are not supported"));
        }
        Ok(self)
    }
}

fn choose(entries: &[Descriptor], processor: Processor) -> Result<Descriptor, Failure> {
    // An entry that names no platform is the last resort.
    let rank = |entry: &Descriptor| entry.platform.as_ref().map_or(Some(usize::MAX), |wanted| processor.rank(wanted));
    let best = entries.iter().filter_map(|entry| Some((rank(entry)?, entry))).min_by_key(|(rank, _)| *rank);
    best.map(|(_, entry)| entry.clone()).ok_or_else(|| {
        let offered: Vec<_> = entries.iter().flat_map(|entry| &entry.platform).map(Platform::to_string).collect();
        lasting(format!("no match for platform {processor} among [{}]", excerpt(offered.join(", ").as_bytes())))
    })
}

/// How an image asks to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Each is `NAME=value`.
    pub env: Vec<String>,
    pub working_dir: String,
    /// `user` or `user:group`, by name or number. Empty means root.
    pub user: String,
    /// A name such as `SIGQUIT`, a number, or empty.
    pub stop_signal: String,
    pub volumes: Vec<String>,
}

/// Reads an image's configuration. With it come the digests of its `layers` layers once they are decompressed.
pub(crate) fn configuration(content: &[u8], layers: usize) -> Result<(Config, Vec<Digest>), Failure> {
    #[derive(Deserialize)]
    struct Whole {
        os: Option<String>,
        config: Option<Map<String, Value>>,
        rootfs: Root,
    }
    #[derive(Deserialize)]
    struct Root {
        diff_ids: Option<Vec<Digest>>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Run {
        #[serde(deserialize_with = "nullable")]
        entrypoint: Vec<String>,
        #[serde(deserialize_with = "nullable")]
        cmd: Vec<String>,
        #[serde(deserialize_with = "nullable")]
        env: Vec<String>,
        #[serde(deserialize_with = "nullable", rename = "workingdir")]
        working_dir: String,
        #[serde(deserialize_with = "nullable")]
        user: String,
        #[serde(deserialize_with = "nullable", rename = "stopsignal")]
        stop_signal: String,
        #[serde(deserialize_with = "nullable")]
        volumes: BTreeMap<String, IgnoredAny>,
    }

    let Whole { os, config, rootfs } = json(content, "configuration")?;
    if let Some(os) = os.filter(|os| !os.is_empty() && os != "linux") {
        return Err(lasting(format!("it is an image for {:?}, not for Linux", excerpt(os.as_bytes()))));
    }
    let contents = rootfs.diff_ids.unwrap_or_default();
    if contents.len() != layers {
        return Err(lasting(format!("the manifest has {layers} layers, but the configuration {}", contents.len())));
    }
    // Other runtimes read these names in any case, so builders that pass a user's own JSON on, as Nix does, write any.
    let fields = config.into_iter().flatten().map(|(name, value)| (name.to_ascii_lowercase(), value));
    let Run { entrypoint, cmd, env, working_dir, user, stop_signal, volumes } =
        json(Value::from_iter(fields).to_string().as_bytes(), "configuration")?;
    let volumes = volumes.into_keys().collect();
    Ok((Config { entrypoint, cmd, env, working_dir, user, stop_signal, volumes }, contents))
}

fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(source: D) -> Result<T, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

fn json<T: DeserializeOwned>(content: &[u8], what: &str) -> Result<T, Failure> {
    serde_json::from_slice(content)
        .map_err(|error| lasting(format!("the {what} is not valid: {}", excerpt(error.to_string().as_bytes()))))
}

fn lasting(why: impl Into<String>) -> Failure {
    Failure::Lasting(why.into())
}
