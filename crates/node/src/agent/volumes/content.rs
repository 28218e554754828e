//! The files of the volumes that are filled from the API.

use std::collections::{BTreeMap, BTreeSet};

use setpoint_api::core::v1::{
    ConfigMap, DownwardAPIVolumeFile, KeyToPath, Secret, ServiceAccountTokenProjection, VolumeProjection, VolumeSource,
};

use super::folder::downwards;
use super::swap::{File, Files};
use super::token::{Tokens, Wanted};
use super::{Downward, Error, Found, Ownership, Source};

/// The most that one volume holds. One object has at most 1 MiB, but a volume can repeat it.
const MOST_BYTES: usize = 64 << 20;

/// Each such volume is a projection, most of them of one part.
pub(super) struct Projection<'a> {
    parts: Vec<Part<'a>>,
    default_mode: Option<i32>,
}

enum Part<'a> {
    ConfigMap(Selection<'a>),
    Secret(Selection<'a>),
    Downward(&'a [DownwardAPIVolumeFile]),
    Token(&'a ServiceAccountTokenProjection),
    Unsupported(&'static str),
}

struct Selection<'a> {
    name: &'a str,
    /// Empty for all keys.
    items: &'a [KeyToPath],
    optional: Option<bool>,
}

/// What projections refer to.
#[derive(Default)]
pub(super) struct Needs<'a> {
    pub(super) config_maps: Vec<&'a str>,
    pub(super) secrets: Vec<&'a str>,
    pub(super) tokens: BTreeSet<Wanted>,
}

/// What their files are made from.
pub(super) struct Material<'a> {
    pub(super) config_maps: &'a Found<ConfigMap>,
    pub(super) secrets: &'a Found<Secret>,
    pub(super) tokens: &'a Tokens,
    pub(super) downward: Downward<'a>,
    pub(super) ownership: Ownership,
}

impl<'a> Projection<'a> {
    /// `None` for a volume of another type.
    pub(super) fn of(source: &'a VolumeSource) -> Option<Self> {
        let (parts, default_mode) = if let Some(it) = &source.config_map {
            let name = &it.local_object_reference.name;
            (vec![Part::ConfigMap(Selection { name, items: &it.items, optional: it.optional })], it.default_mode)
        } else if let Some(it) = &source.secret {
            let name = &it.secret_name;
            (vec![Part::Secret(Selection { name, items: &it.items, optional: it.optional })], it.default_mode)
        } else if let Some(it) = &source.downward_api {
            (vec![Part::Downward(&it.items)], it.default_mode)
        } else {
            let projected = source.projected.as_ref()?;
            (projected.sources().iter().filter_map(Part::of).collect(), projected.default_mode)
        };
        Some(Self { parts, default_mode })
    }

    pub(super) fn add_needs(&self, needs: &mut Needs<'a>) {
        for part in &self.parts {
            match part {
                Part::ConfigMap(selection) => needs.config_maps.push(selection.name),
                Part::Secret(selection) => needs.secrets.push(selection.name),
                Part::Token(token) => drop(needs.tokens.insert(Wanted::by(token))),
                Part::Downward(_) | Part::Unsupported(_) => {}
            }
        }
    }

    /// Of two parts with one path, the later wins.
    pub(super) fn files(&self, material: &Material) -> Result<Files, Error> {
        let Ownership { user, group, .. } = material.ownership;
        let mut draft = Draft { files: Files::new(), bytes: 0, default_mode: self.default_mode, group };
        for part in &self.parts {
            match part {
                Part::ConfigMap(selection) => draft.select(selection, material.config_maps)?,
                Part::Secret(selection) => draft.select(selection, material.secrets)?,
                Part::Downward(items) => {
                    for item in *items {
                        let value = match (&item.field_ref, &item.resource_field_ref) {
                            (Some(field), _) => material.downward.field(&field.field_path)?,
                            (_, Some(resource)) => material.downward.resource(resource, None)?,
                            (None, None) => String::new(),
                        };
                        draft.add(&item.path, value.as_bytes(), item.mode, None)?;
                    }
                }
                Part::Token(token) => {
                    // Where it is known who reads it, nobody else may.
                    let mode = user.or(group).map(|_| 0o600);
                    draft.add(&token.path, material.tokens.get(&Wanted::by(token))?.as_bytes(), mode, user)?;
                }
                Part::Unsupported(type_) => return Err(Error::Unsupported(format!("the projection {type_}"))),
            }
        }
        let mut paths = draft.files.keys();
        match paths.find_map(|path| path.ancestors().skip(1).find(|above| draft.files.contains_key(*above))) {
            Some(both) => Err(Error::Invalid(format!("the path {both:?} is both a file and a folder"))),
            None => Ok(draft.files),
        }
    }
}

impl<'a> Part<'a> {
    fn of(source: &'a VolumeProjection) -> Option<Self> {
        if let Some(it) = &source.config_map {
            let name = &it.local_object_reference.name;
            Some(Self::ConfigMap(Selection { name, items: &it.items, optional: it.optional }))
        } else if let Some(it) = &source.secret {
            let name = &it.local_object_reference.name;
            Some(Self::Secret(Selection { name, items: &it.items, optional: it.optional }))
        } else if let Some(it) = &source.downward_api {
            Some(Self::Downward(&it.items))
        } else if let Some(token) = &source.service_account_token {
            Some(Self::Token(token))
        } else if source.cluster_trust_bundle.is_some() {
            Some(Self::Unsupported("clusterTrustBundle"))
        } else {
            source.pod_certificate.as_ref().map(|_| Self::Unsupported("podCertificate"))
        }
    }
}

struct Draft {
    files: Files,
    bytes: usize,
    default_mode: Option<i32>,
    group: Option<u32>,
}

impl Draft {
    fn select<K: Source>(&mut self, selection: &Selection, found: &Found<K>) -> Result<(), Error> {
        let &Selection { name, items, optional } = selection;
        let Some(object) = found.get(name, optional)? else { return Ok(()) };
        if items.is_empty() {
            return object.files().try_for_each(|(key, content)| self.add(key, content, None, None));
        }
        let contents: BTreeMap<_, _> = object.files().collect();
        items.iter().try_for_each(|item| match contents.get(item.key.as_str()) {
            Some(content) => self.add(&item.path, content, item.mode, None),
            None if optional == Some(true) => Ok(()),
            None => Err(Error::MissingKey { kind: K::NOUN, name: name.into(), key: item.key.clone() }),
        })
    }

    fn add(&mut self, path: &str, content: &[u8], mode: Option<i32>, user: Option<u32>) -> Result<(), Error> {
        let clean =
            downwards(path).filter(|path| path.to_str().is_some_and(|it| !it.is_empty() && !it.starts_with("..")));
        let clean = clean.ok_or_else(|| Error::Invalid(format!("{path:?} is not a path inside the volume")))?;
        self.bytes += content.len();
        if self.bytes > MOST_BYTES {
            return Err(Error::Invalid(format!("its files have more than {} MiB", MOST_BYTES >> 20)));
        }
        let mode = mode.or(self.default_mode).unwrap_or(0o644).cast_unsigned() & 0o777;
        let mode = mode | self.group.map_or(0, |_| 0o440);
        self.files.insert(clean, File { content: content.to_vec(), mode, user });
        Ok(())
    }
}
