//! Semantic versions.

use super::comparison;
use crate::Value::{self, Bool, Int};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};
use crate::value::Opaque;

/// The fields are in order of precedence. Build metadata has none, and is dropped.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Semver {
    numbers: [u64; 3],
    released: bool,
    pre_release: Vec<Identifier>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

fn is_numeric(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| is_numeric(text) && (text == "0" || !text.starts_with('0')))
}

fn cut(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl Semver {
    pub(crate) fn len(&self) -> usize {
        self.pre_release.iter().map(|part| if let Identifier::Word(word) = part { 8 + word.len() } else { 8 }).sum()
    }

    /// If `lenient`, a `v` in front, leading zeros, and a missing minor or patch number are allowed.
    fn parse(text: &str, lenient: bool) -> Option<Self> {
        let (version, build) = cut(text.strip_prefix('v').filter(|_| lenient).unwrap_or(text), '+');
        let (core, pre_release) = cut(version, '-');
        let read = |part: &str| if lenient { part.parse().ok() } else { number(part) };
        let mut numbers = core.splitn(4, '.').map(read).collect::<Option<Vec<u64>>>()?;
        if lenient && core == version && build.is_none() && numbers.len() < 3 {
            numbers.resize(3, 0);
        }
        let identifier = |part: &str| match is_numeric(part) {
            true => number(part).map(Identifier::Number),
            false => is_word(part).then(|| Identifier::Word(part.into())),
        };
        let parts = pre_release.iter().flat_map(|parts| parts.split('.')).map(identifier).collect::<Option<_>>()?;
        let version = Self { numbers: numbers.try_into().ok()?, released: pre_release.is_none(), pre_release: parts };
        build.is_none_or(|build| build.split('.').all(is_word)).then_some(version)
    }
}

pub(crate) fn parse<'a>(text: &str, lenient: bool) -> Outcome<Value<'a>> {
    let version = Semver::parse(text, lenient).ok_or_else(|| EvalError::about("not a semantic version", text))?;
    Ok(Opaque::Semver(version).into())
}

fn version<'v>(value: &'v Value<'_>) -> Outcome<&'v Semver> {
    if let Some(Opaque::Semver(version)) = value.as_opaque() { Ok(version) } else { Err(EvalError::NoOverload) }
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    match (name, arguments) {
        ("semver" | "isSemver", [Value::String(text), lenient @ ..]) => {
            meter.values(text.len() / 2)?;
            let parsed = parse(text, lenient.first().map_or(Some(false), Value::as_bool).ok_or(EvalError::NoOverload)?);
            if name == "semver" { parsed } else { Ok(Bool(parsed.is_ok())) }
        }
        ("major", [value]) => Ok(Int(version(value)?.numbers[0].cast_signed())),
        ("minor", [value]) => Ok(Int(version(value)?.numbers[1].cast_signed())),
        ("patch", [value]) => Ok(Int(version(value)?.numbers[2].cast_signed())),
        (_, [left, right]) => comparison(name, version(left)?.cmp(version(right)?)),
        _ => Err(EvalError::NoOverload),
    }
}
