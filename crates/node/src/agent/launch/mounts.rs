//! What of the host a container sees.

use std::path::{Path, PathBuf};

use setpoint_api::core::v1::{Container, VolumeMount};
use setpoint_runtime::{Mount, Propagation};

use super::Error;
use super::environment::Environment;
use super::expand::expand;
use crate::agent::volumes::{Folder, Ready, host_path, sub_path};

/// A container's volume mounts, before anything is done on the host.
#[derive(Debug)]
pub(super) struct Mounts(Vec<Planned>);

#[derive(Debug)]
struct Planned {
    /// Of the whole volume.
    mount: Mount,
    /// Empty for the whole volume.
    part: String,
    /// Whether it is a whole volume whose files come from the API.
    is_projected: bool,
    may_be_missing: bool,
}

impl Mounts {
    pub(super) fn plan(
        container: &Container,
        environment: &Environment,
        volume: impl Fn(&str) -> Option<Ready>,
    ) -> Result<Self, Error> {
        if let Some(device) = container.volume_devices.first() {
            return Err(Error::Unsupported(format!("volumeDevices (volume {:?})", device.name)));
        }
        let plan = |wanted: &VolumeMount| {
            let missing = || Error::Invalid(format!("the volume {:?} is not set up", wanted.name));
            let (ready, part) = (volume(&wanted.name).ok_or_else(missing)?, part_of(wanted, environment)?);
            let mount = Mount {
                host_path: ready.path,
                container_path: Path::new("/").join(&wanted.mount_path),
                read_only: wanted.read_only || ready.read_only,
                recursively_read_only: matches!(wanted.recursive_read_only.as_deref(), Some("Enabled" | "IfPossible")),
                recursion_is_optional: wanted.recursive_read_only.as_deref() == Some("IfPossible"),
                propagation: match wanted.mount_propagation.as_deref() {
                    Some("HostToContainer") => Propagation::HostToContainer,
                    Some("Bidirectional") => Propagation::Bidirectional,
                    _ => Propagation::None,
                },
            };
            let is_projected = ready.is_projected && part.is_empty();
            Ok(Planned { mount, part, is_projected, may_be_missing: ready.may_be_missing })
        };
        container.volume_mounts.iter().map(plan).collect::<Result<_, _>>().map(Self)
    }

    /// Adds a file of the pod's folder, unless a volume is mounted at that place.
    pub(super) fn add_file(&mut self, host_path: PathBuf, place: &str, read_only: bool) {
        let container_path = Path::new("/").join(place);
        if self.0.iter().all(|planned| planned.mount.container_path != container_path) {
            let mount = Mount { host_path, container_path, read_only, ..Mount::default() };
            self.0.push(Planned { mount, part: String::new(), is_projected: false, may_be_missing: false });
        }
    }

    /// Binds the subPaths, and returns the mounts with the outer ones first. Blocks.
    pub(super) fn carry_out(mut self, folder: &Folder, container: &str) -> Result<Vec<Mount>, Error> {
        for planned in self.0.iter().filter(|planned| planned.may_be_missing) {
            host_path::make_if_missing(&planned.mount.host_path)?;
        }
        for (index, planned) in self.0.iter_mut().enumerate().filter(|(_, planned)| !planned.part.is_empty()) {
            let target = folder.sub_path(container, index);
            sub_path::bind(&planned.mount.host_path, &planned.part, &target)?;
            planned.mount.host_path = target;
        }
        self.0.sort_by_key(|planned| planned.mount.container_path.components().count());
        for Planned { mount: inner, .. } in &self.0 {
            let above = |outer: &&Planned| {
                inner.container_path.parent().is_some_and(|it| it.starts_with(&outer.mount.container_path))
            };
            if let Some(outer) = self.0.iter().rfind(above).filter(|outer| outer.is_projected)
                && let Ok(path) = inner.container_path.strip_prefix(&outer.mount.container_path)
            {
                sub_path::make_mount_point(&outer.mount.host_path, path, inner.host_path.is_dir())?;
            }
        }
        Ok(self.0.into_iter().map(|planned| planned.mount).collect())
    }
}

/// A variable without a value would give the container more of the volume than was meant.
fn part_of(mount: &VolumeMount, environment: &Environment) -> Result<String, Error> {
    if mount.sub_path_expr.is_empty() {
        return Ok(mount.sub_path.clone());
    }
    let mut missing = None;
    let part = expand(&mount.sub_path_expr, |name| {
        let value = environment.get(name).filter(|value| !value.is_empty());
        if value.is_none() {
            missing = Some(name.to_owned());
        }
        value
    });
    let what = format!("the subPathExpr of volume {:?}", mount.name);
    match missing {
        Some(name) => Err(Error::Invalid(format!("{what} is missing value for {name}"))),
        None => part.map_err(|error| Error::Invalid(format!("{what} {error}"))),
    }
}
