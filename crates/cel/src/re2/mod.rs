//! Regular expressions as Go reads them, for CEL and for a schema's `pattern`.

mod alphabet;
mod syntax;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regex_automata::meta;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::hir::{Hir, HirKind};

use alphabet::Alphabet;
use syntax::MAX_REPEAT;

const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// What a pattern may keep, on each thread, of the states that its searches have visited.
const SEARCH_CACHE_BYTES: usize = 128 << 10;
const MAX_CACHED_BYTES: usize = 32 << 20;

/// Neither programs nor schemas hold their patterns compiled, so this is all the memory that patterns take.
static CACHE: Mutex<Cache> = Mutex::new(Cache { compiled: BTreeMap::new(), bytes: 0 });

struct Cache {
    compiled: BTreeMap<String, Arc<Regex>>,
    bytes: usize,
}

/// A compiled pattern. Hold it only while searching, so that the cache's limit bounds them all.
pub struct Regex {
    alphabet: Alphabet,
    automaton: meta::Regex,
    /// At worst, a search takes this many steps for each byte.
    pub(crate) states: usize,
}

impl Regex {
    /// Compiles a pattern or takes it from the cache, or says what is wrong with it.
    pub fn get(pattern: &str) -> Result<Arc<Self>, String> {
        Self::get_counting(pattern, &mut 0)
    }

    /// Also adds the effort spent, even in vain, to `work`.
    pub(crate) fn get_counting(pattern: &str, work: &mut usize) -> Result<Arc<Self>, String> {
        if let Some(known) = CACHE.lock().compiled.get(pattern) {
            return Ok(known.clone());
        }
        let regex = Arc::new(Self::compile(pattern, work)?);
        let mut cache = CACHE.lock();
        if cache.bytes > MAX_CACHED_BYTES {
            *cache = Cache { compiled: BTreeMap::new(), bytes: 0 };
        }
        cache.bytes += pattern.len() + regex.alphabet.bytes() + regex.automaton.memory_usage() + SEARCH_CACHE_BYTES;
        cache.compiled.insert(pattern.to_owned(), regex.clone());
        Ok(regex)
    }

    fn compile(pattern: &str, work: &mut usize) -> Result<Self, String> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        *work += pattern.len() * 256;
        let (tree, folded) = syntax::parse(pattern)?;
        *work += folded << 20;
        let states = states(&tree, 1).ok_or_else(|| format!("a part repeats over {MAX_REPEAT} times"))?;
        let alphabet = Alphabet::of(&tree, work);
        let config = meta::Config::new()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .hybrid_cache_capacity(SEARCH_CACHE_BYTES);
        let built = meta::Builder::new().configure(config).build_from_hir(&alphabet.respell_tree(&tree));
        *work += built.as_ref().map_or(MAX_COMPILED_BYTES, meta::Regex::memory_usage);
        let automaton = built.map_err(|_| format!("it compiles to over {} MiB", MAX_COMPILED_BYTES >> 20))?;
        Ok(Self { alphabet, automaton, states })
    }

    /// Prepares to search `text`.
    pub fn search<'a>(&'a self, text: &'a str) -> Search<'a> {
        Search { automaton: &self.automaton, text, respelled: self.alphabet.respell(text) }
    }
}

/// A pattern and the text to look for it in.
pub struct Search<'a> {
    automaton: &'a meta::Regex,
    text: &'a str,
    respelled: Cow<'a, str>,
}

impl Search<'_> {
    /// Whether the pattern occurs anywhere in the text.
    pub fn is_match(&self) -> bool {
        self.automaton.is_match(&*self.respelled)
    }

    pub(crate) fn matches(&self) -> impl Iterator<Item = &str> {
        // The two spellings agree in characters but not in bytes, so they are walked side by side.
        let mut widths = self.respelled.chars().map(char::len_utf8).zip(self.text.chars().map(char::len_utf8));
        let (mut in_respelled, mut in_text) = (0, 0);
        let mut locate = move |offset| {
            while in_respelled < offset {
                let (respelled, original) = widths.next()?;
                in_respelled += respelled;
                in_text += original;
            }
            Some(in_text)
        };
        let found = self.automaton.find_iter(&*self.respelled);
        found.filter_map(move |found| self.text.get(locate(found.start())?..locate(found.end())?))
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn respelling_changes_no_match() {
        let atoms: Vec<_> =
            r"a é 語 😀 . \pL \PL \pN \p{Greek} [^é] [à-語] (?i:k) (?i:É) \b ^ $ (é|語a|) [^\s\S]".split(' ').collect();
        let letters: Vec<_> = "ak1 \n\u{80}\u{81}éÉàα٣\u{212a}語\u{d7ff}\u{e000}😀\u{10ffff}".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut part =
                || [atoms[random.usize(..atoms.len())], ["", "", "*", "+?", "|"][random.usize(..5)]].concat();
            let pattern = [part(), part(), part()].concat();
            let plain = meta::Builder::new().build_from_hir(&syntax::parse(&pattern).unwrap().0).unwrap();
            let regex = Regex::compile(&pattern, &mut 0).unwrap();
            for length in 0..20 {
                let text: String = (0..length).map(|_| letters[random.usize(..letters.len())]).collect();
                let expected: Vec<_> = plain.find_iter(&text).map(|found| &text[found.range()]).collect();
                assert_eq!(regex.search(&text).matches().collect::<Vec<_>>(), expected, "{pattern} in {text:?}");
            }
        }
    }

    #[test]
    fn a_wide_class_stays_small_when_repeated() {
        let bytes = Regex::get(r"^\pL{1,200}$").unwrap().automaton.memory_usage();
        assert!(bytes < 100 << 10, "{bytes}");
    }

    #[test]
    fn the_cache_lets_go_of_old_patterns() {
        let first = Arc::downgrade(&Regex::get("first").unwrap());
        for number in 0..=MAX_CACHED_BYTES / SEARCH_CACHE_BYTES {
            Regex::get(&number.to_string()).unwrap();
        }
        assert!(first.upgrade().is_none());
    }
}
