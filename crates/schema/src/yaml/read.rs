//! From the parser's events straight to JSON text, with no tree between them.
//!
//! This works below serde, whose data model has no place for a repeated key or for the style of a scalar.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::{iter, mem};

use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StrInput, Tag};

use super::dialect::Respelling;
use super::scalar::{Scalar, write_json_string};
use super::{Cause, Error, text};
use crate::MAX_DEPTH;

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
/// How much aliases may add to a small input: the size of the largest request.
const ALIAS_ALLOWANCE: usize = 3 << 20;
/// Anchors and merges nest, and each copies its own text, so together they may copy this many times the allowance.
const COPY_FACTOR: usize = 8;
/// Each respelling starts the reading again. It stops once this much text, and JSON made from it, has been discarded.
const MAX_REREAD: usize = 16 << 20;

/// The first `count` documents of `text`, each as JSON.
pub(super) fn documents(text: &str, count: usize) -> Result<Vec<String>, Error> {
    text::check_printable(text)?;
    let (mut text, mut reread) = (Cow::Borrowed(text), 0);
    loop {
        let mut reader = Reader::new(&text);
        let outcome = iter::from_fn(|| reader.document().transpose()).take(count).collect::<Result<_, _>>();
        reread += text.len() + reader.aliased_bytes + reader.copied_bytes;
        match reader.respelling.take() {
            Some(respelling) if reread <= MAX_REREAD => {
                drop(reader);
                respelling.apply(text.to_mut());
            }
            _ => return outcome.map_err(|cause| Error { line: reader.line, cause }),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    /// What would get the parser past its error.
    respelling: Option<Respelling>,
    line: usize,
    json: String,
    anchors: HashMap<usize, Anchored>,
    allowance: usize,
    aliased_bytes: usize,
    copied_bytes: usize,
}

struct Anchored {
    json: String,
    height: usize,
}

/// Where one entry of a mapping lies in the JSON. The merge key has no range.
struct Entry {
    key: Option<Range<usize>>,
    value: Range<usize>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        let options = granit_parser::options! { emit_comments: false, block_scalar_eof_without_line_feed: true };
        Self {
            text,
            respelling: None,
            parser: Parser::new_from_str_with_options(text, options),
            line: 1,
            json: String::new(),
            anchors: HashMap::new(),
            allowance: text.len().max(ALIAS_ALLOWANCE),
            aliased_bytes: 0,
            copied_bytes: 0,
        }
    }

    /// The next document as JSON.
    fn document(&mut self) -> Result<Option<String>, Cause> {
        loop {
            match self.event()? {
                Event::StreamStart | Event::DocumentStart(..) => self.anchors.clear(),
                Event::DocumentEnd => return Ok(Some(mem::take(&mut self.json))),
                Event::StreamEnd => return Ok(None),
                root => _ = self.node(root, 0)?,
            }
        }
    }

    fn event(&mut self) -> Result<Event<'a>, Cause> {
        match self.parser.next_event() {
            None => Ok(Event::StreamEnd),
            Some(Ok((event, span))) => {
                self.line = span.start.line();
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = error.marker().line();
                self.respelling = Respelling::after(&error, self.text);
                Err(Cause::Syntax(error.info() + &text::no_break_space_hint(self.text, self.line).unwrap_or_default()))
            }
        }
    }

    /// Writes the value that `event` opens, inside `depth` others. Returns how many levels it has.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<usize, Cause> {
        let (start, anchor) = (self.json.len(), event.anchor_id());
        let height = match event {
            Event::Scalar(text, style, _, tag) => {
                scalar(&text, style, tag.as_deref())?.write_json(&mut self.json).map(|()| 0)
            }
            Event::Alias(anchor) => self.alias(anchor, depth),
            _ if depth == MAX_DEPTH => Err(Cause::TooDeep),
            Event::SequenceStart(..) => self.sequence(depth + 1),
            Event::MappingStart(..) => self.mapping(depth + 1),
            _ => Err(Cause::Syntax("a value is missing".into())),
        }?;
        if let Some(anchor) = anchor {
            self.charge_copy_from(start)?;
            self.anchors.insert(anchor, Anchored { json: self.json[start..].into(), height });
        }
        Ok(height)
    }

    fn charge_copy_from(&mut self, start: usize) -> Result<(), Cause> {
        charge(&mut self.copied_bytes, self.json.len() - start, self.allowance.saturating_mul(COPY_FACTOR))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<usize, Cause> {
        // The parser refuses unknown names, so an anchor that is missing here is still open.
        let anchored = self.anchors.get(&anchor).ok_or(Cause::Cycle)?;
        if depth + anchored.height > MAX_DEPTH {
            return Err(Cause::TooDeep);
        }
        charge(&mut self.aliased_bytes, anchored.json.len(), self.allowance)?;
        self.json.push_str(&anchored.json);
        Ok(anchored.height)
    }

    fn sequence(&mut self, depth: usize) -> Result<usize, Cause> {
        let mut height = 0;
        self.json.push('[');
        loop {
            match self.event()? {
                Event::SequenceEnd => break,
                item => height = height.max(self.node(item, depth)?),
            }
            self.json.push(',');
        }
        close(&mut self.json, ']');
        Ok(height + 1)
    }

    fn mapping(&mut self, depth: usize) -> Result<usize, Cause> {
        let (start, mut height, mut entries) = (self.json.len(), 0, Vec::new());
        self.json.push('{');
        loop {
            let key = match self.event()? {
                Event::MappingEnd => break,
                Event::Scalar(text, style, _, tag) if is_merge_key(&text, style, tag.as_deref()) => None,
                key => Some(self.key(key, depth)?),
            };
            self.json.push(':');
            let (value_start, value) = (self.json.len(), self.event()?);
            height = height.max(self.node(value, depth)?);
            entries.push(Entry { key, value: value_start..self.json.len() });
            self.json.push(',');
        }
        if entries.iter().any(|entry| entry.key.is_none()) {
            self.charge_copy_from(start)?;
            let merged = merge(&self.json, &entries)?;
            self.json.replace_range(start + 1.., &merged);
        }
        close(&mut self.json, '}');
        Ok(height + 1)
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<Range<usize>, Cause> {
        let start = self.json.len();
        if let Event::Scalar(text, style, 0, tag) = &event {
            write_json_string(&scalar(text, *style, tag.as_deref())?.to_key()?, &mut self.json);
        } else if self.node(event, depth)? > 0 {
            return Err(Cause::InvalidKey);
        } else if !self.json.ends_with('"') {
            // An anchor or alias keeps its type as a value, and is a string only here.
            let value = self.json.split_off(start);
            write_json_string(&Scalar::plain(&value).to_key()?, &mut self.json);
        }
        Ok(start..self.json.len())
    }
}

fn scalar<'a>(text: &'a str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar<'a>, Cause> {
    match tag {
        Some(tag) => Scalar::tagged(text, &tag.suffix_in_namespace(STANDARD_TAGS).unwrap_or_default()),
        None if style == ScalarStyle::Plain => Ok(Scalar::plain(text)),
        None => Ok(Scalar::String(text.into())),
    }
}

/// yq writes the tag out.
fn is_merge_key(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> bool {
    let says_merge = |tag: &Tag| tag.suffix_in_namespace(STANDARD_TAGS).is_some_and(|name| name == "merge");
    text == "<<" && tag.map_or(style == ScalarStyle::Plain, says_merge)
}

fn charge(spent: &mut usize, bytes: usize, limit: usize) -> Result<(), Cause> {
    *spent += bytes;
    if *spent <= limit { Ok(()) } else { Err(Cause::TooRepetitive(limit)) }
}

fn close(json: &mut String, bracket: char) {
    if json.ends_with(',') {
        json.pop();
    }
    json.push(bracket);
}

/// The entries of a mapping that has merge keys, each followed by a comma.
///
/// As in Kubernetes, what comes later wins, be it merged or written out; but in a list of sources the first wins.
fn merge(json: &str, entries: &[Entry]) -> Result<String, Cause> {
    type Source<'a> = BTreeMap<String, &'a RawValue>;
    #[derive(Default)]
    struct Merged<'a> {
        value: &'a str,
        times_written: usize,
    }

    let mut merged: BTreeMap<String, Merged<'_>> = BTreeMap::new();
    for entry in entries {
        let value = &json[entry.value.clone()];
        if let Some(key) = entry.key.clone() {
            let found = merged.entry(json[key].into()).or_default();
            *found = Merged { value, times_written: found.times_written + 1 };
            continue;
        }
        let sources = serde_json::from_str::<Vec<Source<'_>>>(value)
            .or_else(|_| serde_json::from_str(value).map(|only| vec![only]))
            .map_err(|_| Cause::InvalidMerge)?;
        for (name, value) in sources.into_iter().rev().flatten() {
            let mut key = String::new();
            write_json_string(&name, &mut key);
            merged.entry(key).or_default().value = value.get();
        }
    }
    let mut out = String::new();
    for (key, Merged { value, times_written }) in merged {
        // Overriding a merged key is the point of merging, but writing a key twice is still a mistake to report.
        if times_written > 1 {
            out.extend([&key, ":null,"]);
        }
        out.extend([&key, ":", value, ","]);
    }
    Ok(out)
}
