//! Work on files that any user can do.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde_json::json;
use setpoint_placement::volumes::local::{PROVISIONED_BY, PROVISIONER};
use tempfile::tempdir;

use super::object;
use crate::agent::volumes::folder::names_in;
use crate::agent::volumes::swap::{File, Files, publish};
use crate::agent::volumes::{Folder, Ownership, claim, host_path, local, scratch, sub_path, tree};

pub(super) fn files(entries: &[(&str, &str)]) -> Files {
    entries
        .iter()
        .map(|(path, text)| (path.into(), File { content: (*text).into(), mode: 0o640, user: None }))
        .collect()
}

fn listing(folder: &Path) -> Vec<String> {
    let mut names = names_in(folder).unwrap();
    names.iter_mut().filter(|name| name.starts_with("..version")).for_each(|name| name.truncate(9));
    names.sort();
    names
}

pub(super) fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

#[test]
fn a_new_version_replaces_the_old_and_an_equal_one_changes_nothing() {
    let volume = tempdir().unwrap();
    let (volume, version) = (volume.path(), || fs::read_link(volume.path().join("..data")).unwrap());
    publish(volume, &files(&[("old", "1"), ("deep/kept", "2")]), None).unwrap();
    let first = version();
    fs::create_dir(volume.join("mount-point")).unwrap();
    publish(volume, &files(&[("old", "1"), ("deep/kept", "2")]), None).unwrap();
    assert_eq!(version(), first);
    publish(volume, &files(&[("new", "3"), ("deep/kept", "4")]), None).unwrap();
    assert_eq!(listing(volume), ["..data", "..version", "deep", "mount-point", "new"]);
    assert_eq!(fs::read_to_string(volume.join("deep/kept")).unwrap(), "4");
    assert_eq!([mode(&volume.join("deep")), mode(&volume.join("new"))], [0o755, 0o640]);
}

#[test]
fn whatever_a_crash_left_the_volume_shows_what_was_published_last() {
    let (volume, mut random) = (tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let volume = volume.path();
    for _ in 0..200 {
        let mut entries = vec![(["a", "a/x", "a/x/y"][random.usize(..3)], "1"), ("b", ["1", "2"][random.usize(..2)])];
        entries.retain(|_| random.bool());
        let _ = match random.u8(..4) {
            0 => fs::create_dir_all(volume.join("..version-half/a")),
            1 => symlink("..version-half", volume.join("..data_tmp")),
            2 => fs::remove_file(volume.join("b")),
            _ => Ok(()),
        };
        publish(volume, &files(&entries), None).unwrap();
        assert_eq!(listing(volume).len(), entries.len() + 2);
        entries.iter().for_each(|(path, text)| assert_eq!(fs::read_to_string(volume.join(path)).unwrap(), *text));
    }
}

#[test]
fn removal_follows_no_link_and_takes_any_depth() {
    let top = tempdir().unwrap();
    let (doomed, outside) = (top.path().join("doomed"), top.path().join("outside"));
    fs::create_dir_all(outside.join("kept")).unwrap();
    fs::create_dir_all(doomed.join("side/branch")).unwrap();
    symlink(&outside, doomed.join("link")).unwrap();
    let mut here = rustix::fs::open(&doomed, OFlags::RDONLY, Mode::empty()).unwrap();
    for _ in 0..3000 {
        rustix::fs::mkdirat(&here, "deeper", Mode::RWXU).unwrap();
        here = rustix::fs::openat(&here, "deeper", OFlags::RDONLY, Mode::empty()).unwrap();
    }
    drop(here);
    tree::remove(&doomed).unwrap();
    tree::remove(&doomed.join("gone/already")).unwrap();
    assert_eq!([listing(top.path()), listing(&outside)], [["outside"], ["kept"]]);
}

#[test]
fn a_sub_path_stays_inside_its_volume() {
    let top = tempdir().unwrap();
    let volume = top.path().join("volume");
    scratch::on_disk(&volume, None).unwrap();
    for (name, target) in [("up", Path::new("..")), ("absolute", top.path()), ("inside", Path::new("made/../made"))] {
        symlink(target, volume.join(name)).unwrap();
    }
    for part in ["up", "up/new", "absolute", "absolute/new", "../volume", "/tmp"] {
        let error = sub_path::find_or_make(&volume, part).unwrap_err().to_string();
        assert!(error.contains("the subPath"), "{part}: {error}");
    }
    assert_eq!(listing(top.path()), ["volume"]);
    sub_path::find_or_make(&volume, "made/here").unwrap();
    sub_path::find_or_make(&volume, "inside/too").unwrap();
    assert_eq!([mode(&volume.join("made/here")), mode(&volume.join("made/too"))], [0o777; 2]);

    for (part, place) in [("absolute/volume/made/back", "made/back"), ("up/volume/round", "round")] {
        sub_path::find_or_make(&volume, part).unwrap();
        assert!(volume.join(place).is_dir(), "{part}");
    }
}

#[test]
fn a_host_path_is_of_its_type() {
    let top = tempdir().unwrap();
    let check =
        |name: &str, type_: &str| host_path::check(&object(json!({"path": top.path().join(name), "type": type_})));
    for (name, type_, fits) in [
        ("a/b", "Directory", false),
        ("a/b/file", "FileOrCreate", false),
        ("a/b", "DirectoryOrCreate", true),
        ("a/b/file", "FileOrCreate", true),
        ("a/b/file", "File", true),
        ("a/b/file", "", true),
        ("a/b/file", "DirectoryOrCreate", false),
        ("a/b/file", "Socket", false),
        ("a/../a", "Directory", false),
        ("/dev/null", "CharDevice", true),
        ("/dev/null", "BlockDevice", false),
    ] {
        assert_eq!(check(name, type_).is_ok(), fits, "{name} as {type_}");
    }
}

#[test]
fn a_provisioned_folder_is_deleted_only_when_no_pod_has_it() {
    let top = tempdir().unwrap();
    let (volumes, pods) = (top.path().join("volumes"), top.path().join("pods"));
    let volume = object(json!({
        "metadata": {"annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {"local": {"path": "/since/moved/pvc-1"}, "claimRef": {"name": "data", "uid": "1"}},
    }));
    let take = |folder: &Folder, deleted: Option<&str>| {
        let claim = object(json!({"metadata": {"name": "data", "uid": "1", "deletionTimestamp": deleted}}));
        claim::resolve(&claim, &volume, &Default::default(), &volumes).unwrap().take(
            folder,
            "data",
            Ownership::default(),
        )
    };
    let (first, second) = (Folder::new(&pods, "first").unwrap(), Folder::new(&pods, "second").unwrap());
    assert_eq!(take(&first, None).unwrap(), volumes.join("pvc-1"));
    assert!(take(&first, Some("2026-01-01T00:00:00Z")).is_ok());
    assert!(take(&second, Some("2026-01-01T00:00:00Z")).is_err());

    assert!(!local::delete(&volumes, &pods, "pvc-1").unwrap());
    first.remove_volumes().unwrap();
    for name in ["..", "", "../pods"] {
        assert!(local::delete(&volumes, &pods, name).is_err(), "{name}");
    }
    assert_eq!(listing(&volumes), ["pvc-1"]);
    assert!(local::delete(&volumes, &pods, "pvc-1").unwrap());
    assert!(listing(&volumes).is_empty());
}
