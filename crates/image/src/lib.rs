//! Pulls, verifies and unpacks OCI images.
//!
//! ```text
//! name ─▶ index ─▶ manifest ─┬─ configuration   its digest is the image's ID
//!                            └─ layers          each unpacked once for every stack of layers below it
//!
//! FOLDER/catalog.json   the images, with their names, configurations and layers
//! FOLDER/layers/N/      a layer, as overlayfs reads it
//! FOLDER/holds/HOLDER   a link to the ID of an image that a container uses
//! ```
//!
//! Replacing the catalog is the only commit. A layer that it does not name is left over from a crash, and is deleted.

#![cfg(target_os = "linux")]

mod catalog;
mod digest;
mod documents;
mod error;
mod layer;
mod platform;
mod pull;
mod reference;
mod registry;
mod store;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use documents::Config;
pub use reference::Reference;
pub use registry::Proxy;
pub use store::{Store, Unpacked};

/// How registries are reached.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Registries that speak plain HTTP, each as `host` or `host:port`. Those on loopback need not be listed.
    pub insecure_registries: Vec<String>,
    /// Holds a folder of `*.crt` files for each registry that has an authority of its own, named as the registry is.
    pub authorities: Option<PathBuf>,
    pub proxy: Option<Proxy>,
}
