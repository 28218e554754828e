//! Finds the objects in files and folders.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use setpoint_schema::yaml;

use crate::{console, files};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// One object, as its author wrote it.
#[derive(Debug)]
pub(crate) struct Manifest {
    /// The file and the place in it.
    pub(super) origin: String,
    pub(super) api_version: String,
    pub(super) kind: String,
    /// May be empty.
    pub(super) namespace: String,
    pub(super) name: String,
    /// An object whose `metadata` is one too, as are the `annotations` in that unless they are null or absent.
    pub(super) body: Value,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("cannot read {0}: {1}\n  Give a readable file or folder of YAML or JSON manifests.")]
    Unreadable(PathBuf, std::io::Error),
    #[error("there are no objects in {0}\n  Give a manifest, or a folder with .yaml, .yml or .json files.")]
    Empty(PathBuf),
    #[error("cannot read {origin}: {cause}\n  Nothing was applied. Correct the file, and start again.")]
    Malformed { origin: String, cause: String },
}

fn malformed(origin: &str, cause: impl Display) -> ReadError {
    ReadError::Malformed { origin: origin.into(), cause: console::inert(&cause.to_string()) }
}

/// The objects under `paths`, in the order of the paths, then of file names, then of documents.
pub(crate) fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>, ReadError> {
    let mut manifests = Vec::new();
    for path in paths {
        let before = manifests.len();
        visit(path, &mut Vec::new(), &mut manifests)?;
        if manifests.len() == before {
            return Err(ReadError::Empty(path.clone()));
        }
    }
    Ok(manifests)
}

/// `seen` holds the folders that were entered, since links can lead in a circle.
fn visit(path: &Path, seen: &mut Vec<PathBuf>, manifests: &mut Vec<Manifest>) -> Result<(), ReadError> {
    let unreadable = |cause| ReadError::Unreadable(path.into(), cause);
    if path == Path::new("-") {
        return parse("standard input", &files::read_from(std::io::stdin()).map_err(unreadable)?, manifests);
    }
    if !path.is_dir() {
        return parse(&console::inert(&path.to_string_lossy()), &files::read(path).map_err(unreadable)?, manifests);
    }
    let folder = path.canonicalize().map_err(unreadable)?;
    if seen.contains(&folder) {
        return Ok(());
    }
    seen.push(folder);
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
    entries.sort();
    entries.iter().filter(|entry| is_wanted(entry)).try_for_each(|entry| visit(entry, seen, manifests))
}

fn is_wanted(entry: &Path) -> bool {
    let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_known = |extension: &OsStr| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    !is_hidden && (entry.extension().is_some_and(is_known) || entry.is_dir())
}

fn parse(file: &str, content: &[u8], manifests: &mut Vec<Manifest>) -> Result<(), ReadError> {
    let documents = yaml::documents(content).map_err(|cause| malformed(file, cause))?;
    (1..)
        .zip(documents)
        .try_for_each(|(number, document)| add(format!("{file}, document {number}"), document, manifests))
}

fn add(origin: String, document: Value, manifests: &mut Vec<Manifest>) -> Result<(), ReadError> {
    let Value::Object(mut body) = document else {
        return Err(malformed(&origin, "it is not an object with an apiVersion and a kind"));
    };
    let required = |fields: &Map<String, Value>, path| match text(fields, path) {
        Ok(value) if value.is_empty() => Err(malformed(&origin, format_args!("it has no {path}"))),
        value => value.map_err(|cause| malformed(&origin, cause)),
    };
    let (kind, api_version) = (required(&body, "kind")?, required(&body, "apiVersion")?);
    if api_version.starts_with("kustomize.config.k8s.io/") {
        return Err(malformed(&origin, "it is a kustomization; give the output of `kubectl kustomize`"));
    }
    if let Some(item_kind) = kind.strip_suffix("List")
        && let Some(items) = body.remove("items")
    {
        let items: Option<Vec<Value>> =
            serde_json::from_value(items).map_err(|_| malformed(&origin, "items is not a list"))?;
        return (1..).zip(items.unwrap_or_default()).try_for_each(|(number, mut item)| {
            // The items of a list from a server say nothing of their own type.
            if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                item.entry("kind").or_insert(item_kind.into());
                item.entry("apiVersion").or_insert(api_version.as_str().into());
            }
            add(format!("{origin}, item {number}"), item, manifests)
        });
    }
    let metadata =
        body.get("metadata").and_then(Value::as_object).ok_or_else(|| malformed(&origin, "it has no metadata.name"))?;
    if metadata.get("annotations").is_some_and(|annotations| !annotations.is_object() && !annotations.is_null()) {
        return Err(malformed(&origin, "metadata.annotations is not a mapping"));
    }
    let name = required(metadata, "metadata.name")?;
    let namespace = text(metadata, "metadata.namespace").map_err(|cause| malformed(&origin, cause))?;
    manifests.push(Manifest { origin, api_version, kind, namespace, name, body: body.into() });
    Ok(())
}

/// The string under the last part of `path`; empty if there is none.
fn text(fields: &Map<String, Value>, path: &str) -> Result<String, String> {
    match fields.get(path.rsplit('.').next().unwrap_or(path)) {
        None | Some(Value::Null) => Ok(String::new()),
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Array(_) | Value::Object(_)) => Err(format!("{path} is not a string")),
        Some(other) => Err(format!("{path} reads as {other}, which is not a string; put it in quotes")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
    const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;

    fn objects(content: &str) -> Result<Vec<String>, String> {
        let mut manifests = Vec::new();
        parse("f", content.as_bytes(), &mut manifests).map_err(|error| error.to_string())?;
        Ok(manifests.iter().map(|found| format!("{}: {} {}", found.origin, found.kind, found.name)).collect())
    }

    #[test]
    fn every_usual_form_of_file_gives_its_objects() {
        let (first, second) = ("f, document 1: ConfigMap a", "f, document 2: ConfigMap a");
        let item = "f, document 1, item 1: ConfigMap a";
        let cases: [(String, &[&str]); 7] = [
            (format!("\u{feff}{}", MAP.replace('\n', "\r\n")), &[first]),
            (format!("---\n# nothing\n---\n{MAP}---\n---\n{MAP}...\n"), &[first, second]),
            (format!("{JSON}\n{JSON}"), &[first, second]),
            (format!("apiVersion: v1\nkind: List\nitems: [{JSON}]"), &[item]),
            ("apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]".into(), &[item]),
            ("apiVersion: v1\nkind: List\nitems:".into(), &[]),
            (String::new(), &[]),
        ];
        for (content, expected) in cases {
            assert_eq!(objects(&content).unwrap(), expected, "{content}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        let cases = [
            (format!("{MAP}---\nkind: Pod"), "f, document 2: it has no apiVersion"),
            (format!("{MAP}data: [\n"), "f: line "),
            ("- a".into(), "f, document 1: it is not an object"),
            (MAP.replace("name: a", "generateName: a"), "it has no metadata.name"),
            (MAP.replace("name: a", "name: no"), "metadata.name reads as false"),
            (format!("{MAP}  annotations: [a]"), "metadata.annotations is not a mapping"),
            ("apiVersion: v1\nkind: List\nitems: [{}]".into(), "f, document 1, item 1: it has no kind"),
            ("apiVersion: v1\nkind: List\nitems: 1".into(), "items is not a list"),
            ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization".into(), "kubectl kustomize"),
        ];
        for (content, expected) in cases {
            let message = objects(&content).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_folder_is_read_in_order_without_hidden_files_or_circles() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path();
        fs::create_dir(folder.join("b")).unwrap();
        assert!(matches!(read(&[folder.into()]), Err(ReadError::Empty(_))));
        for (file, name) in
            [("c.YML", "c"), ("b/x.json", "b"), ("a.yaml", "a"), (".a.yaml", "hidden"), ("a.md", "text")]
        {
            fs::write(folder.join(file), JSON.replace(r#""a""#, &format!("{name:?}"))).unwrap();
        }
        std::os::unix::fs::symlink("..", folder.join("b/up")).unwrap();
        let names: Vec<_> = read(&[folder.into()]).unwrap().into_iter().map(|manifest| manifest.name).collect();
        assert_eq!(names, ["a", "b", "c"]);
    }
}
