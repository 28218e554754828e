use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use flate2::write::GzEncoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use tar::EntryType;
use tempfile::TempDir;

use super::archive::{TIME, Tar};
use super::{damaged, listing};
use crate::digest::Digest;
use crate::layer::unpack;

/// Layers, beside a folder that they must never touch.
struct Layers {
    folder: TempDir,
    stack: Vec<PathBuf>,
}

impl Layers {
    fn of(archives: impl IntoIterator<Item = Tar>) -> Self {
        let mut layers = Self { folder: tempfile::tempdir().unwrap(), stack: Vec::new() };
        fs::create_dir(layers.outside()).unwrap();
        fs::write(layers.outside().join("file"), "safe").unwrap();
        archives.into_iter().for_each(|tar| layers.add(tar).unwrap());
        layers
    }

    fn outside(&self) -> PathBuf {
        self.folder.path().join("outside")
    }

    fn add(&mut self, tar: Tar) -> io::Result<()> {
        self.add_blob(&tar.0, &tar)
    }

    fn add_blob(&mut self, blob: &[u8], tar: &Tar) -> io::Result<()> {
        let root = tempfile::tempdir_in(&self.folder).unwrap().keep();
        unpack(blob, &Digest::of(&tar.0), &root, &self.stack, || true)?;
        self.stack.push(root);
        Ok(())
    }

    fn top(&self) -> &Path {
        self.stack.last().unwrap()
    }

    fn status(&self, path: &str) -> fs::Metadata {
        self.top().join(path).symlink_metadata().unwrap()
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Vec<u8>> {
        let mut value = [0; 64];
        rustix::fs::getxattr(self.top().join(path), name, &mut value).ok().map(|length| value[..length].to_vec())
    }

    fn assert_confined(&self) {
        assert_eq!(listing(&self.outside()), ["file=safe"]);
        assert_eq!(self.outside().join("file").metadata().unwrap().nlink(), 1);
        assert!(fs::read_dir(&self.folder).unwrap().all(|entry| entry.unwrap().file_type().unwrap().is_dir()));
    }
}

fn tar() -> Tar {
    Tar::default()
}

/// Whether this process may give files away, and set the attributes of overlayfs.
fn is_privileged() -> bool {
    let folder = tempfile::tempdir().unwrap();
    let allowed = rustix::fs::setxattr(folder.path(), "trusted.test", b"", rustix::fs::XattrFlags::empty()).is_ok();
    if !allowed {
        eprintln!("skipped: this test needs root");
    }
    allowed
}

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn zstd(content: &[u8]) -> Vec<u8> {
    compress_to_vec(content, CompressionLevel::Fastest)
}

#[test]
fn files_folders_and_links_keep_their_modes_and_times() {
    let layers = Layers::of([tar()
        .folder("./tmp/", 0o1777)
        .entry(EntryType::Regular, "tmp/su", b"x", |header| header.set_mode(0o4711))
        .symlink("tmp/link", "/nowhere")
        .hard_link("same", "./tmp/su")
        .file("tmp/deep/er", "y")]);
    assert_eq!(listing(layers.top()), ["same=x", "tmp/deep/er=y", "tmp/link -> /nowhere", "tmp/su=x"]);
    let modes = ["", "tmp", "tmp/deep", "tmp/su"].map(|path| layers.status(path).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o1777, 0o755, 0o4711]);
    assert_eq!(["tmp", "tmp/su", "tmp/link"].map(|path| layers.status(path).mtime() as u64), [TIME; 3]);
    assert_eq!(layers.status("same").ino(), layers.status("tmp/su").ino());
}

#[test]
fn long_names_come_from_either_kind_of_extended_header() {
    let (first, second) = ("a".repeat(200), "b\n".repeat(100));
    let layers = Layers::of([tar()
        .entry(EntryType::XGlobalHeader, "global", b"13 comment=x\n", |_| ())
        .entry(EntryType::GNULongName, "long", format!("{first}\0").as_bytes(), |_| ())
        .file("short", "1")
        .records(&[("path", second.as_bytes()), ("mtime", b"5.25")])
        .file("short", "2")]);
    assert_eq!(listing(layers.top()), [format!("{first}=1"), format!("{second}=2")]);
    assert_eq!((layers.status(&second).mtime(), layers.status(&second).mtime_nsec()), (5, 250_000_000));
}

#[test]
fn a_later_entry_replaces_an_earlier_one_and_never_writes_through_it() {
    let tar = tar().file("a/b", "1").file("a", "2").file("c", "3").symlink("d", "c").file("d", "4").hard_link("c", "c");
    assert_eq!(listing(Layers::of([tar]).top()), ["a=2", "c=3", "d=4"]);
}

#[test]
fn a_folder_that_the_archive_leaves_out_is_like_the_one_below() {
    let base =
        tar().folder("tmp", 0o1777).folder("usr/bin", 0o751).symlink("bin", "usr/bin").symlink("usr/up", "../tmp");
    let layers = Layers::of([base, tar().file("other", ""), tar().file("bin/tool", "1").file("usr/up/note", "2")]);
    assert_eq!(listing(layers.top()), ["tmp/note=2", "usr/bin/tool=1"]);
    assert_eq!(["tmp", "usr/bin"].map(|path| layers.status(path).mode() & 0o7777), [0o1777, 0o751]);
}

#[test]
fn a_hard_link_to_a_lower_layer_leaves_that_file_as_it_is() {
    let layers = Layers::of([tar().file("old", "1"), tar().hard_link("new", "old")]);
    assert_eq!(listing(layers.top()), ["new=1"]);
    assert_eq!(layers.stack[0].join("old").metadata().unwrap().mode() & 0o777, 0o755);
}

#[test]
fn a_whiteout_hides_only_what_is_below() {
    let base = tar().file("a/gone", "").file("a/new", "old").file("b/c", "");
    let top =
        tar().file("a/.wh.gone", "").file("a/new", "new").file("a/.wh.new", "").file(".wh.b", "x").file(".wh.none", "");
    assert_eq!(listing(Layers::of([base, top]).top()), ["a/gone hidden", "a/new=new", "b hidden"]);
}

#[test]
fn an_opaque_root_becomes_whiteouts() {
    let layers =
        Layers::of([tar().file("a", ""), tar().file("b/c", ""), tar().file("d", "1").file(".wh..wh..opq", "")]);
    assert_eq!(listing(layers.top()), ["a hidden", "b hidden", "d=1"]);
}

#[test]
fn a_folder_that_is_emptied_or_made_again_is_opaque() {
    if !is_privileged() {
        return;
    }
    let base = ["a", "b", "c", "d"].into_iter().fold(tar(), |tar, name| tar.symlink(&format!("{name}/old"), "/d"));
    let top = tar().file("a/.wh..wh..opq", "").file(".wh.b", "").file("b/x", "").file("c/x", "").file(".wh.c", "");
    let mut layers = Layers::of([base, top.file("d/x", "")]);
    let marks = ["a", "b", "c", "d"].map(|path| layers.attribute(path, "trusted.overlay.opaque").is_some());
    assert_eq!(marks, [true, true, true, false]);
    layers.add(tar().file("a/old/y", "1")).unwrap();
    assert_eq!(listing(layers.top()), ["a/old/y=1"], "a hidden link is not followed");
    assert_eq!(layers.attribute("a", "trusted.overlay.opaque"), None);
}

#[test]
fn owners_capabilities_and_devices_are_kept_but_not_the_attributes_of_overlayfs() {
    if !is_privileged() {
        return;
    }
    // The first byte of the permitted set is a line feed.
    let capability = [[0, 0, 0, 2], [b'\n', 0, 0, 0], [0; 4], [0; 4], [0; 4]].concat();
    let layers = Layers::of([tar()
        .records(&[("uid", b"3000000"), ("SCHILY.xattr.security.capability", &capability)])
        .entry(EntryType::Regular, "ping", b"", |header| {
            header.set_gid(7);
            header.set_mode(0o6755);
        })
        .records(&[("SCHILY.xattr.trusted.overlay.redirect", b"/etc"), ("SCHILY.xattr.user.overlay.opaque", b"y")])
        .folder("sly", 0o755)
        .entry(EntryType::Fifo, "pipe", b"", |header| header.set_mode(0o666))
        .entry(EntryType::Char, "null", b"", |header| {
            header.set_device_major(1).and_then(|()| header.set_device_minor(3)).unwrap();
        })]);
    let ping = layers.status("ping");
    assert_eq!((ping.uid(), ping.gid(), ping.mode() & 0o7777), (3_000_000, 7, 0o6755));
    assert_eq!(layers.attribute("ping", "security.capability"), Some(capability));
    assert_eq!(
        ["trusted.overlay.redirect", "user.overlay.opaque"].map(|name| layers.attribute("sly", name)),
        [None, None]
    );
    assert!(layers.status("pipe").file_type().is_fifo() && layers.status("pipe").mode() & 0o777 == 0o666);
    assert_eq!(layers.status("null").rdev(), rustix::fs::makedev(1, 3));
}

#[test]
fn paths_and_links_that_point_outside_end_inside() {
    let mut layers = Layers::of([tar().symlink("lower", "../outside")]);
    let outside = layers.outside().to_str().unwrap().to_owned();
    let top = tar()
        .file("../outside/1", "")
        .file("lower/2", "")
        .symlink("relative", "../outside")
        .file("relative/3", "")
        .file("relative/.wh.file", "")
        .symlink("absolute", &outside)
        .file("absolute/4", "")
        .file(&format!("{outside}/5"), "")
        .symlink("direct", "../outside/file")
        .file("direct", "overwritten");
    layers.add(top).unwrap();
    assert_eq!(listing(&layers.top().join("outside")), ["1=", "2=", "3="]);
    assert_eq!(listing(&layers.top().join(&outside[1..])), ["4=", "5="]);
    for target in ["../outside/file", "lower/file", &format!("{outside}/file")] {
        assert!(layers.add(tar().hard_link("stolen", target)).unwrap_err().to_string().contains("hard link"));
    }
    layers.assert_confined();
}

#[test]
fn no_mix_of_entries_reaches_outside_or_changes_a_lower_layer() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..60 {
        let mut layers = Layers::of([tar().symlink("a", "../outside").file("b/file", "low")]);
        let before = listing(layers.top());
        for _ in 0..4 {
            let mut archive = tar();
            for _ in 0..random.usize(1..6) {
                let [name, target] = [(); 2].map(|()| {
                    let parts = ["a", "b", "c", "..", "outside", "file", ".wh.file", ".wh.a", ""];
                    (0..random.usize(1..4)).map(|_| random.choice(parts).unwrap()).collect::<Vec<_>>().join("/")
                });
                archive = match random.u8(..4) {
                    0 => archive.file(&name, "new"),
                    1 => archive.folder(&name, 0o700),
                    2 => archive.symlink(&name, &target),
                    _ => archive.hard_link(&name, &target),
                };
            }
            let _ = layers.add(archive);
        }
        layers.assert_confined();
        assert_eq!(listing(&layers.stack[0]), before);
    }
}

#[test]
fn a_bad_archive_is_refused_with_its_cause() {
    let deep = "a/".repeat(300) + "b";
    let cases = [
        (Tar(b"<html>".repeat(200)), "not a tar archive"),
        (Tar(tar().file("a", "content").0[..515].to_vec()), "ends within an entry"),
        (tar().symlink("a", "a").file("a/b", ""), "symbolic links"),
        (tar().file("a", "").file("a/b", ""), "\"a/b\": Not a directory"),
        (tar().file("a/.wh...", ""), "whiteout of nothing"),
        (tar().symlink(".", "/"), "root can only be a folder"),
        (tar().entry(EntryType::XHeader, "x", b"", |header| header.set_size(1 << 32)), "exceeds 1 MiB"),
        (tar().entry(EntryType::XHeader, "x", b"1 a=b\n", |_| ()), "malformed"),
        (tar().records(&[("path", deep.as_bytes())]).file("x", ""), "256 folders deep"),
        (tar().records(&[("uid", b"4294967295")]).file("x", ""), "out of range"),
        (tar().records(&[("GNU.sparse.major", b"1")]).file("x", ""), "sparse"),
    ];
    for (archive, cause) in cases {
        let error = Layers::of([]).add(archive).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_compression_may_come_in_several_parts() {
    let content = "setpoint".repeat(40_000);
    let archive = tar().file("a", &content).file("b", "2");
    let (head, tail) = archive.0.split_at(700);
    let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, 9, 9];
    let frames = [skippable.clone(), zstd(head), skippable.clone(), zstd(tail), skippable].concat();
    for blob in [archive.0.clone(), [gzip(head), gzip(tail)].concat(), frames] {
        let mut layers = Layers::of([]);
        layers.add_blob(&blob, &archive).unwrap();
        assert!(listing(layers.top()) == [format!("a={content}"), "b=2".into()]);
    }
}

#[test]
fn a_damaged_blob_is_an_error_or_gives_the_right_files() {
    let archive = tar().records(&[("path", b"a/b"), ("mtime", b"1.5")]).file("x", "content").symlink("c", "a");
    let mut random = fastrand::Rng::with_seed(2);
    for blob in [archive.0.clone(), gzip(&archive.0), zstd(&archive.0)] {
        let mut layers = Layers::of([]);
        for _ in 0..150 {
            if layers.add_blob(&damaged(&blob, &mut random), &archive).is_ok() {
                assert_eq!(listing(&layers.stack.pop().unwrap()), ["a/b=content", "c -> a"]);
            }
        }
    }
}

#[test]
fn an_unpacking_that_nobody_wants_stops() {
    let (root, archive) = (tempfile::tempdir().unwrap(), tar().file("a", ""));
    let error = unpack(&archive.0[..], &Digest::of(&archive.0), root.path(), &[], || false).unwrap_err();
    assert_eq!(error.to_string(), "the pull was abandoned");
}
