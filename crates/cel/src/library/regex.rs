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
use crate::re2::{self, MAX_REPEAT};

const MAX_PATTERN_BYTES: usize = 10_000;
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
pub(crate) fn check(pattern: &str, meter: &mut Meter) -> Outcome<()> {
    parse(pattern, meter).map(drop)
}

fn invalid(reason: impl std::fmt::Display) -> EvalError {
    EvalError::Failed(format!("invalid regular expression: {reason}"))
}

fn compiled(pattern: &str, meter: &mut Meter) -> Outcome<Arc<Compiled>> {
    if let Some(known) = CACHE.lock().compiled.get(pattern) {
        return Ok(known.clone());
    }
    let (tree, states) = parse(pattern, meter)?;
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

fn parse(pattern: &str, meter: &mut Meter) -> Outcome<(Hir, usize)> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format_args!("it is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    meter.work(pattern.len() * 256)?;
    let (tree, folded) = re2::parse_counting(pattern).map_err(invalid)?;
    meter.work(folded << 20)?;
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
