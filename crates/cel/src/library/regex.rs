//! Regular expressions, in RE2's syntax.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex_automata::meta;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::hir::{Hir, HirKind};

use super::{limit, strings};
use crate::Value::{self, String as Str};
use crate::cost::Meter;
use crate::error::{EvalError, Outcome};

const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_REPEAT: u32 = 1000;
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// What a pattern may keep, on each thread, of the states that its searches have visited.
const SEARCH_CACHE_BYTES: usize = 128 << 10;
const MAX_CACHED_BYTES: usize = 32 << 20;

/// Programs do not hold their patterns compiled, so this is all the memory that patterns take.
static CACHE: Mutex<Cache> = Mutex::new(Cache { compiled: BTreeMap::new(), bytes: 0 });

struct Cache {
    compiled: BTreeMap<String, Arc<Compiled>>,
    bytes: usize,
}

struct Compiled {
    regex: meta::Regex,
    /// At worst, a search takes this many steps for each byte.
    states: usize,
}

pub(super) fn call<'a>(name: &str, arguments: &[Value<'a>], meter: &mut Meter) -> Outcome<Value<'a>> {
    let [Str(text), Str(pattern), most @ ..] = arguments else { return Err(EvalError::NoOverload) };
    let (text, compiled) = (&**text, compiled(pattern, meter)?);
    let worst = text.len().saturating_mul(compiled.states) / 4;
    meter.work(worst)?;
    if name == "matches" {
        return Ok(Value::Bool(compiled.regex.is_match(text)));
    }
    let mut found = compiled.regex.find_iter(text).filter_map(|found| text.get(found.range()));
    if name == "find" {
        return Value::copy(found.next().unwrap_or_default(), meter);
    }
    // Each search may read to the end of the text before it settles on a short match.
    let found = found.take(limit(most)?).map(|found| meter.work(16 + worst / 16).map(|()| found));
    strings(found.collect::<Outcome<Vec<_>>>()?.into_iter(), meter)
}

/// Checks a literal pattern's syntax.
pub(crate) fn check(pattern: &str) -> Outcome<()> {
    parse(pattern).map(drop)
}

fn invalid(reason: impl std::fmt::Display) -> EvalError {
    EvalError::Failed(format!("invalid regular expression: {reason}"))
}

fn compiled(pattern: &str, meter: &mut Meter) -> Outcome<Arc<Compiled>> {
    if let Some(known) = CACHE.lock().compiled.get(pattern) {
        return Ok(known.clone());
    }
    meter.work(pattern.len().saturating_mul(256))?;
    let (tree, states) = parse(pattern)?;
    let config = meta::Config::new()
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(MAX_COMPILED_BYTES))
        .hybrid_cache_capacity(SEARCH_CACHE_BYTES);
    let built = meta::Builder::new().configure(config).build_from_hir(&tree);
    let bytes = built.as_ref().map_or(MAX_COMPILED_BYTES, meta::Regex::memory_usage);
    meter.work(bytes)?;
    let regex = built.map_err(|_| invalid(format_args!("it compiles to over {} MiB", MAX_COMPILED_BYTES >> 20)))?;
    let compiled = Arc::new(Compiled { regex, states });

    let mut cache = CACHE.lock();
    if cache.bytes > MAX_CACHED_BYTES {
        *cache = Cache { compiled: BTreeMap::new(), bytes: 0 };
    }
    cache.bytes += bytes + SEARCH_CACHE_BYTES;
    cache.compiled.insert(pattern.to_owned(), compiled.clone());
    Ok(compiled)
}

fn parse(pattern: &str) -> Outcome<(Hir, usize)> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format_args!("it is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    let parsed = regex_syntax::ParserBuilder::new().nest_limit(50).octal(true).build().parse(&translate(pattern));
    let tree = parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => invalid(error.kind()),
        regex_syntax::Error::Translate(error) => invalid(error.kind()),
        other => invalid(other),
    })?;
    let states = states(&tree, 1).ok_or_else(|| invalid(format_args!("a part repeats over {MAX_REPEAT} times")))?;
    Ok((tree, states))
}

/// The size of `tree` with its repeats written out. Nested repeats share one limit.
fn states(tree: &Hir, copies: u32) -> Option<usize> {
    match tree.kind() {
        HirKind::Repetition(repeat) => {
            let copies = copies.checked_mul(repeat.max.unwrap_or(repeat.min).max(1))?;
            if copies > MAX_REPEAT { None } else { states(&repeat.sub, copies) }
        }
        HirKind::Capture(group) => states(&group.sub, copies),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(|part| states(part, copies)).sum(),
        HirKind::Literal(literal) => Some(literal.0.len() * copies as usize),
        _ => Some(copies as usize),
    }
}

/// Rewrites RE2's syntax where Rust's differs: `\d`, `\s`, `\w` and `\b` are ASCII, `\Q` quotes, classes do not nest or
/// have operators, and a brace that starts no repeat is itself.
fn translate(pattern: &str) -> String {
    let (mut rust, mut letters, mut in_class) = (String::new(), pattern.chars(), false);
    while let Some(letter) = letters.next() {
        let rest = letters.as_str();
        // Copies `letter` and the next `length` bytes as they are.
        let mut keep = |rust: &mut String, length: usize| {
            rust.push(letter);
            rust.push_str(&rest[..length]);
            letters = rest[length..].chars();
        };
        match letter {
            '\\' if rest.starts_with("Q") && !in_class => {
                let (quoted, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                rust.push_str(&regex_syntax::escape(quoted));
                letters = after.chars();
            }
            '\\' if ["p{", "P{", "x{"].iter().any(|start| rest.starts_with(start)) => keep(&mut rust, 2),
            '\\' => match letters.next() {
                Some(escaped) => rust.push_str(&escape(escaped, letters.as_str())),
                None => rust.push('\\'),
            },
            '[' if !in_class => {
                in_class = true;
                let negated = usize::from(rest.starts_with('^'));
                keep(&mut rust, negated + usize::from(rest[negated..].starts_with(']')));
            }
            '[' if rest.starts_with(':')
                && let Some(end) = rest.find(":]") =>
            {
                keep(&mut rust, end + 2)
            }
            '[' | '&' | '~' => rust.extend(['\\', letter]),
            '-' if in_class && rust.ends_with(['-', ']']) => rust.push_str(r"\x2d"),
            '{' if !in_class && !starts_repeat(rest) => rust.push_str("\\{"),
            _ => {
                in_class &= letter != ']';
                rust.push(letter);
            }
        }
    }
    rust
}

fn escape(letter: char, after: &str) -> String {
    let fixed = match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' | '>' => return letter.into(),
        // RE2 has neither these nor back references, so they become an escape that Rust lacks too.
        'u' | 'U' => r"\y",
        '1'..='9' if !after.starts_with(|next: char| next.is_digit(8)) => r"\y",
        _ => return format!("\\{letter}"),
    };
    fixed.to_owned()
}

fn starts_repeat(after_brace: &str) -> bool {
    let digit = |letter: char| letter.is_ascii_digit();
    let rest = after_brace.trim_start_matches(digit);
    after_brace.starts_with(digit) && rest.strip_prefix(',').unwrap_or(rest).trim_start_matches(digit).starts_with('}')
}
