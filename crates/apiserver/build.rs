//! Gathers what `kubectl explain` says about each built-in type and field.
//!
//! The words are Kubernetes' own, and come from the source of the `k8s-openapi` crate. Reading that takes a moment;
//! compiling the crate a second time, as a build dependency, would take longer than all else that is done here.
//!
//! The output is deflated text: a key and its description in turn, each ended by a NUL.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use flate2::Compression;
use flate2::write::DeflateEncoder;

/// Names the crate's folder, for a build system other than Cargo.
const SOURCE_VARIABLE: &str = "SETPOINT_K8S_OPENAPI_SOURCE";
const TYPES: &str = "src/v1_34";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={SOURCE_VARIABLE}");
    let source = env::var_os(SOURCE_VARIABLE).map(PathBuf::from).or_else(find_source);
    let source = source.ok_or(format!("cannot find the k8s-openapi crate; set {SOURCE_VARIABLE} to its folder"))?;
    let types = source.join(TYPES);
    let mut descriptions = BTreeMap::new();
    for file in files(&types).map_err(|cause| format!("cannot read {}: {cause}", types.display()))? {
        read_descriptions(&fs::read_to_string(file)?, &mut descriptions);
    }
    if descriptions.is_empty() {
        return Err(format!("{} has no descriptions in the expected form", types.display()).into());
    }
    let mut packed = DeflateEncoder::new(Vec::new(), Compression::default());
    packed
        .write_all(String::from_iter(descriptions.iter().map(|(key, text)| format!("{key}\0{text}\0"))).as_bytes())?;
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptions.deflate"), packed.finish()?)?)
}

/// `k8s-openapi` has a `links` key, so Cargo compiles its build script before it runs this one, and nearby. The list of
/// inputs that rustc leaves there shows where the source is, be that a registry's cache or a vendored copy.
/// `cargo metadata` would not do: it needs packages that an offline build or `cargo install` has not fetched.
fn find_source() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let scripts = program.ancestors().find(|folder| folder.ends_with("build"))?;
    let folders = fs::read_dir(scripts).ok()?.flatten();
    let folders = folders.filter(|folder| folder.file_name().to_string_lossy().starts_with("k8s-openapi"));
    let lists = folders.flat_map(|folder| files(&folder.path()).unwrap_or_default());
    let sources = lists.filter(|file| file.extension().is_some_and(|it| it == "d")).filter_map(|list| {
        let list = fs::read_to_string(list).ok()?;
        let script = list.lines().find_map(|line| line.strip_suffix("build.rs:"))?;
        Some(PathBuf::from(script.replace("\\ ", " ")))
    });
    sources.filter(|source| source.join(TYPES).is_dir()).max()
}

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(found)
}

/// A file has one type, and ends with its JSON schema, in which the fields are indented by 16.
fn read_descriptions(file: &str, descriptions: &mut BTreeMap<String, String>) {
    let name = file.lines().next().and_then(|line| line.strip_prefix("// Generated from definition "));
    let is_stable = |name: &&str| !name.contains("alpha") && !name.contains("beta");
    let (Some(name), Some((_, schema))) = (name.filter(is_stable), file.split_once("fn json_schema(")) else { return };
    let mut key = name.to_string();
    for line in schema.lines() {
        if let Some((field, _)) = line.strip_prefix("                \"").and_then(|rest| rest.split_once('"')) {
            key = format!("{name}/{field}");
        } else if let Some((_, text)) =
            line.split_once(r#""description": ""#).or(line.split_once(r#""description".into(), ""#))
        {
            descriptions.entry(key.clone()).or_insert_with(|| unescape(text));
        }
    }
}

/// The value of a string literal, given from after its opening quote.
fn unescape(literal: &str) -> String {
    let (mut text, mut letters) = (String::new(), literal.chars());
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        text.extend(match (letter == '\\').then(|| letters.next()).flatten() {
            None => Some(letter),
            Some('n') => Some('\n'),
            Some('t') => Some('\t'),
            Some('u') => {
                let digits = String::from_iter(letters.by_ref().skip(1).take_while(|digit| *digit != '}'));
                u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
            }
            other => other,
        });
    }
    text
}
