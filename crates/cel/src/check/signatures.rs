//! The functions that expressions can call, read from `signatures.txt` and `templates.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::{Environment, Type};

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub(super) overloads: Vec<Overload>,
    /// The libraries that have an overload of it.
    pub(crate) libraries: Vec<&'static str>,
}

#[derive(Debug)]
pub(super) struct Overload {
    pub(super) method: bool,
    /// A method's receiver is the first. `Unknown(0)` and `Unknown(1)` stand for any type.
    pub(super) parameters: Vec<Type>,
    pub(super) result: Type,
}

type Functions = HashMap<String, Function>;

const SIGNATURES: &str = include_str!("signatures.txt");
const NAMESPACES: [&str; 11] =
    ["optional", "strings", "lists", "sets", "ip", "format", "base64", "json", "hash", "random", "runtime"];

static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| read(&[SIGNATURES]));
static IN_TEMPLATES: LazyLock<Functions> = LazyLock::new(|| read(&[SIGNATURES, include_str!("templates.txt")]));

fn read(files: &[&'static str]) -> Functions {
    let (mut functions, mut library) = (Functions::new(), "");
    for line in files.iter().flat_map(|file| file.lines()).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if line.starts_with('[') {
            library = line.trim_matches(['[', ']']);
            continue;
        }
        let (signature, each) = line.split_once(" for T = ").unwrap_or((line, ""));
        for (name, overload) in each.split(' ').filter_map(|each| overload(signature, each)) {
            let function = functions.entry(name).or_default();
            function.overloads.push(overload);
            function.libraries.push(library);
            function.libraries.dedup();
        }
    }
    functions
}

pub(super) fn function(name: &str, environment: &Environment) -> Option<&'static Function> {
    let functions = if environment.is_template { &IN_TEMPLATES } else { &FUNCTIONS };
    functions.get(if matches!(name, "<=" | ">" | ">=") { "<" } else { name })
}

fn overload(signature: &'static str, each: &'static str) -> Option<(String, Overload)> {
    let (head, rest) = signature.split_once('(')?;
    let (parameters, result) = rest.split_once(") ")?;
    let (before, name) = head.split_once('.').unwrap_or(("", head));
    let name = if name == "T" { each } else { name };
    let namespaced = NAMESPACES.contains(&before);
    let (name, receiver) = if namespaced { (format!("{before}.{name}"), "") } else { (name.to_owned(), before) };
    let parameters = [receiver].into_iter().chain(parameters.split(',')).filter(|text| !text.is_empty());
    let parameters = parameters.map(|text| read_type(text, each)).collect();
    Some((name, Overload { method: !receiver.is_empty(), parameters, result: read_type(result, each) }))
}

fn read_type(text: &'static str, each: &'static str) -> Type {
    match text.strip_suffix('>').and_then(|text| text.split_once('<')) {
        Some(("list", item)) => Type::list(read_type(item, each)),
        Some((_, inner)) => match inner.split_once(';') {
            Some((key, value)) => Type::map(read_type(key, each), read_type(value, each)),
            None => Type::optional(read_type(inner, each)),
        },
        None => match text {
            "T" => read_type(each, ""),
            "A" => Type::Unknown(0),
            "B" => Type::Unknown(1),
            "dyn" => Type::Dyn,
            "duration" => Type::Duration,
            "timestamp" => Type::Timestamp,
            "bool" => Type::Bool,
            "int" => Type::Int,
            "uint" => Type::Uint,
            "double" => Type::Double,
            "string" => Type::String,
            "bytes" => Type::Bytes,
            "type" => Type::Type,
            _ => Type::Opaque(text),
        },
    }
}
