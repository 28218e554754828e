//! The flat folder of links in which log collectors look. All of it blocks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use setpoint_api::core::v1::{ContainerStatus, Pod};

use crate::agent::context::log_path;
use crate::agent::machine::runs;

/// The longest name of a file, less `.log`.
const LONGEST_STEM: usize = 251;

/// Each link's name, and the log that it leads to.
pub(super) type Links = BTreeMap<String, PathBuf>;

/// Collectors read the pod, its namespace and the container from the name.
pub(super) fn of(pod: &Pod, log_folder: &Path) -> Links {
    let link = |(id, status): (&str, &ContainerStatus)| {
        let stem = format!("{}_{}_{}-{id}", pod.metadata.name, pod.metadata.namespace, status.name);
        let name = format!("{}.log", stem.get(..LONGEST_STEM).unwrap_or(&stem));
        (name, log_folder.join(log_path(&status.name, status.restart_count.unsigned_abs())))
    };
    runs(pod).map(link).collect()
}

/// Makes the `wanted` links in `folder`, and removes those that lead to a log below `logs` that is gone.
///
/// So the link to a container's previous run stays for as long as its log does.
pub(super) fn update(folder: &Path, logs: &Path, mut wanted: Links) -> io::Result<()> {
    if wanted.is_empty() && !folder.exists() {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let Ok(target) = fs::read_link(entry.path()) else {
            continue;
        };
        let wanted_target = entry.file_name().to_str().and_then(|name| wanted.get(name));
        if wanted_target == Some(&target) {
            wanted.remove(&*entry.file_name().to_string_lossy());
        } else if wanted_target.is_some() || (target.starts_with(logs) && !target.exists()) {
            fs::remove_file(entry.path())?;
        }
    }
    wanted.into_iter().try_for_each(|(name, target)| std::os::unix::fs::symlink(target, folder.join(name)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::from_value;

    use super::*;

    fn pod(name: &str, container: &str, id: &str) -> Pod {
        let status = json!({"containerStatuses": [{"name": container, "containerID": id, "restartCount": 2}]});
        from_value(json!({"metadata": {"name": name, "namespace": "shop"}, "status": status})).unwrap()
    }

    #[test]
    fn a_link_is_named_as_collectors_expect() {
        let links = of(&pod("web", "main", "some://abc"), Path::new("/logs/web"));
        assert_eq!(links, [("web_shop_main-abc.log".into(), "/logs/web/main/2.log".into())].into());
        let long = of(&pod(&"w".repeat(253), "main", "some://abc"), Path::new("/"));
        assert_eq!(long.keys().next().unwrap().len(), 255);
    }

    #[test]
    fn a_status_cannot_choose_a_path() {
        for (container, id) in [("main", ""), ("main", "some://../../x"), ("..", "some://abc"), ("/etc", "some://abc")]
        {
            assert!(of(&pod("web", container, id), Path::new("/logs")).is_empty(), "{container} {id}");
        }
    }

    #[test]
    fn a_link_goes_with_its_log_and_those_of_others_stay() {
        let top = tempfile::tempdir().unwrap();
        let (folder, logs) = (top.path().join("links"), top.path().join("logs"));
        fs::create_dir(&logs).unwrap();
        fs::write(logs.join("old"), "").unwrap();
        let all = [("old", logs.join("old")), ("gone", logs.join("gone")), ("foreign", top.path().join("gone"))];
        update(&folder, &logs, all.map(|(name, target)| (name.into(), target)).into()).unwrap();
        for _ in 0..2 {
            update(&folder, &logs, [("new".into(), logs.join("new"))].into()).unwrap();
        }
        let mut names: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["foreign", "new", "old"]);
    }
}
