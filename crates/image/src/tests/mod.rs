mod archive;
mod layers;
mod mock;
mod parsers;
mod registries;
mod store;

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use tempfile::TempDir;

use self::archive::Tar;
use self::mock::Mock;
use crate::{Settings, Store};

/// An empty store and an empty registry.
async fn start() -> (TempDir, Store, Mock) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder, Settings::default()).unwrap();
    (folder, store, Mock::start(None).await)
}

fn layer(name: &str) -> Tar {
    Tar::default().file(name, "1")
}

/// All but the folders below `root`, a line each.
fn listing(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(root).unwrap().map(Result::unwrap) {
        let (name, path) = (entry.file_name().into_string().unwrap(), entry.path());
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => lines.extend(listing(&path).iter().map(|line| format!("{name}/{line}"))),
            kind if kind.is_symlink() => lines.push(format!("{name} -> {}", path.read_link().unwrap().display())),
            kind if kind.is_char_device() => lines.push(format!("{name} hidden")),
            _ => lines.push(format!("{name}={}", fs::read_to_string(path).unwrap())),
        }
    }
    lines.sort();
    lines
}

/// `content` with a few bytes changed, and perhaps cut short.
fn damaged(content: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = content.to_vec();
    for _ in 0..random.usize(1..4) {
        bytes[random.usize(..content.len())] =
            if random.bool() { random.u8(..) } else { *random.choice(content).unwrap() };
    }
    bytes.truncate(random.usize(..content.len() * 4));
    bytes
}
