//! `helm template`, on a copy of the chart in which there is no link.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::workshop::Workshop;
use crate::git::Git;
use crate::tree::{Blob, Found, Tree};
use crate::{Error, File, Job, Request, Text, path};

const CHART: &str = "chart";
const KUBERNETES: &str = "--kube-version=1.34.0";
const SOURCE: &[u8] = b"# Source: ";

/// A values file. Its copy has a plain name, since Helm reads commas, `-` and URLs in one.
struct ValuesFile<'a> {
    path: PathBuf,
    copy: String,
    blob: &'a Blob,
}

pub(super) fn template(job: &Job, git: Git, tree: &Tree, chart: &Path, request: &Request) -> Result<Vec<File>, Error> {
    let values_files = values_files(tree, chart, request)?;
    let values = match request.helm.as_ref().map(|helm| &helm.values) {
        None | Some(Value::Null) => "{}".to_owned(),
        Some(values @ Value::Object(_)) => values.to_string(),
        Some(_) => return Err(Error::Values),
    };
    let mut files = Vec::new();
    for (name, blob) in tree.walk(job, chart, |_| true)? {
        files.push((Path::new(CHART).join(name), blob?));
    }
    files.extend(values_files.iter().map(|file| (PathBuf::from(&file.copy), file.blob)));

    let program = job.host.find("helm").ok_or(Error::NoProgram("helm"))?;
    let workshop = Workshop::new(job)?;
    if let Some(pointer) = workshop.check_out(git, &files)?.first() {
        let path = values_files.iter().find(|file| *pointer == Path::new(&file.copy)).map(|file| file.path.clone());
        let path = path.unwrap_or_else(|| chart.join(pointer.strip_prefix(CHART).unwrap_or(pointer)));
        return Err(Error::LargeFileStorage(Text::name(path)));
    }
    workshop.folder().write("values.json", values.as_bytes())?;

    let mut arguments =
        vec!["template", "--include-crds", "--skip-tests", KUBERNETES, "--namespace", &request.namespace];
    arguments.extend(values_files.iter().flat_map(|file| ["--values", &file.copy]));
    arguments.extend(["--values", "values.json", "--", &request.release_name, "./chart"]);
    Ok(split(&workshop.run(&program, &arguments, |message| explain(message, &values_files))?))
}

fn values_files<'a>(tree: &'a Tree, chart: &Path, request: &Request) -> Result<Vec<ValuesFile<'a>>, Error> {
    let names = request.helm.iter().flat_map(|helm| &helm.values_files);
    let find = |(index, name): (usize, &String)| {
        let path = path::within_repository(chart, name)?;
        match tree.find(&path)? {
            Found::File(blob) => Ok(ValuesFile { path, copy: format!("values-file-{index}.yaml"), blob }),
            Found::Folder(_) => Err(Error::Path(Text::name(name), "it is a folder, not a values file")),
        }
    };
    names.enumerate().map(find).collect()
}

fn explain(message: &str, values_files: &[ValuesFile]) -> Error {
    if let Some((_, names)) = message.split_once("missing in charts/ directory: ") {
        return Error::Dependencies(Text::name(names.lines().next().unwrap_or(names)));
    }
    let message = message.split("Use --debug flag").next().unwrap_or(message).to_owned();
    let message =
        values_files.iter().fold(message, |text, file| text.replace(&file.copy, &file.path.to_string_lossy()));
    Error::Render { program: "helm", message: Text::message(&message) }
}

/// Cuts the output before each `---` that is followed by the name of a template.
fn split(output: &[u8]) -> Vec<File> {
    let mut files: Vec<File> = Vec::new();
    let mut lines = output.split_inclusive(|&byte| byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        if let Some(source) = lines.next_if(|next| line == b"---\n" && next.starts_with(SOURCE)) {
            let name = String::from_utf8_lossy(source[SOURCE.len()..].trim_ascii()).into_owned();
            files.push(File { name, content: Vec::new() });
        } else if let Some(file) = files.last_mut() {
            file.content.extend_from_slice(line);
        } else if !line.trim_ascii().is_empty() {
            files.push(File { name: "the output of helm".to_owned(), content: line.to_vec() });
        }
    }
    files
}
