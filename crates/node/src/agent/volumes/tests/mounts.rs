//! Work that needs root. Each test has a mount namespace of its own.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use rustix::mount::{MountPropagationFlags, mount_bind, mount_bind_recursive, mount_change};
use rustix::thread::UnshareFlags;

use super::files::{files, mode};
use super::object;
use crate::agent::volumes::plan::Plan;
use crate::agent::volumes::{Error, Folder, Ownership, scratch, sub_path, tree};

fn in_namespace(test: fn(&Path)) {
    let top = tempfile::tempdir().unwrap();
    let run = || {
        #[allow(unsafe_code, reason = "rustix has no safe form")]
        // SAFETY: the descriptor table stays shared, which is all that the call asks.
        let unshared = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) };
        if let Err(error) = unshared {
            return eprintln!("skipped: cannot make a mount namespace: {error}");
        }
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        test(top.path());
    };
    std::thread::scope(|scope| scope.spawn(run).join()).unwrap();
}

#[test]
fn removal_unmounts_and_leaves_what_was_mounted() {
    in_namespace(|top| {
        let (host, folder) = (top.join("host"), Folder::new(&top.join("pods"), "pod").unwrap());
        scratch::in_memory(&host, None, None).unwrap();
        mount_change(&host, MountPropagationFlags::SHARED).unwrap();
        scratch::in_memory(&host.join("data/disk"), None, None).unwrap();
        fs::write(host.join("data/disk/file"), "kept").unwrap();
        let inside = folder.volume("scratch").join("deep/mounted");
        fs::create_dir_all(&inside).unwrap();
        mount_bind_recursive(&host, &inside).unwrap();
        mount_bind(&host, &inside).unwrap();
        sub_path::bind(&host, "data", &folder.sub_path("main", 0)).unwrap();
        sub_path::bind(&host, "data/disk/file", &folder.sub_path("main", 1)).unwrap();
        folder.remove().unwrap();
        assert!(!folder.path().exists());
        assert_eq!(fs::read_to_string(host.join("data/disk/file")).unwrap(), "kept");
    });
}

#[test]
fn a_sub_path_holds_the_file_that_it_found_until_it_is_bound_again() {
    in_namespace(|top| {
        let folder = Folder::new(top, "pod").unwrap();
        let fill = |text| Plan::Fill(Ok(files(&[("colour", text)]))).carry_out(&folder, "map", Ownership::default());
        let (volume, target) = (fill("green").unwrap().0.path, folder.sub_path("main", 0));
        sub_path::bind(&volume, "colour", &target).unwrap();
        fill("red").unwrap();
        assert_eq!(fs::read_to_string(&target).unwrap(), "green");
        sub_path::bind(&volume, "colour", &target).unwrap();
        assert_eq!(fs::read_to_string(&target).unwrap(), "red");
    });
}

#[test]
fn a_host_path_is_made_when_its_type_says_so_whatever_the_umask() {
    in_namespace(|top| {
        // The thread has a umask of its own.
        rustix::process::umask(0o077.into());
        let folder = Folder::new(top, "pod").unwrap();
        for (name, type_) in [("a/b", "DirectoryOrCreate"), ("a/file", "FileOrCreate"), ("a/later", "")] {
            let plan = Plan::Host(object(serde_json::json!({"path": top.join(name), "type": type_})));
            let (ready, _) = plan.carry_out(&folder, "host", Ownership::default()).unwrap();
            assert_eq!([ready.may_be_missing, !ready.path.exists()], [type_.is_empty(); 2], "{name}");
        }
        assert_eq!(["a", "a/b", "a/file"].map(|name| mode(&top.join(name))), [0o755, 0o755, 0o644]);
    });
}

#[test]
fn files_stay_when_their_source_is_lost() {
    in_namespace(|top| {
        let folder = Folder::new(top, "pod").unwrap();
        let fill = |files| Plan::Fill(files).carry_out(&folder, "map", Ownership::default());
        let lost = || Err(Error::Missing { kind: "secret", name: "login".into() });
        assert!(fill(lost()).is_err());
        fill(Ok(files(&[("word", "sesame")]))).unwrap();
        let (ready, stale) = fill(lost()).unwrap();
        assert!(stale.is_some() && ready.read_only && tree::is_mount_point(&ready.path).unwrap());
        assert_eq!(fs::read_to_string(ready.path.join("word")).unwrap(), "sesame");
    });
}

#[test]
fn a_volume_in_memory_keeps_its_size_and_its_content() {
    in_namespace(|top| {
        let volume = top.join("memory");
        scratch::in_memory(&volume, Some(7), Some(1 << 20)).unwrap();
        fs::write(volume.join("small"), "kept").unwrap();
        scratch::in_memory(&volume, Some(7), Some(1 << 20)).unwrap();
        assert_eq!(fs::metadata(volume.join("small")).unwrap().gid(), 7);
        assert!(fs::write(volume.join("large"), vec![1; 2 << 20]).is_err());
    });
}

#[test]
fn the_group_gets_a_tree_but_not_what_its_links_and_mounts_lead_to() {
    in_namespace(|top| {
        let (volume, outside) = (top.join("volume"), top.join("outside"));
        let group = |path: &Path| fs::metadata(path).unwrap().gid();
        fs::create_dir_all(volume.join("deep")).unwrap();
        scratch::in_memory(&volume.join("mounted"), None, None).unwrap();
        for file in [&outside, &volume.join("deep/file")] {
            fs::write(file, "").unwrap();
        }
        symlink(&outside, volume.join("link")).unwrap();
        tree::share(&volume, 7, true).unwrap();
        assert_eq!(["", "deep", "deep/file", "link", "mounted"].map(|it| group(&volume.join(it))), [7, 7, 7, 0, 0]);
        assert_eq!([mode(&volume.join("deep")) & 0o2770, mode(&volume.join("deep/file")) & 0o660], [0o2770, 0o660]);

        fs::rename(&outside, volume.join("late")).unwrap();
        tree::share(&volume, 7, true).unwrap();
        assert_eq!(group(&volume.join("late")), 0);
        tree::share(&volume, 7, false).unwrap();
        assert_eq!(group(&volume.join("late")), 7);
    });
}
