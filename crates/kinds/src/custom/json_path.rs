//! JSONPath as kubectl has it, for printer columns: `.a.b`, `['a']`, `[0]`, `[1:3]`, `[*]`, `[0,2]`, `..a` and
//! `[?(@.a=="b")]`.

use std::cmp::Ordering;

use serde_json::Value;

/// Brackets may nest this deep.
const MAX_NESTING: usize = 8;
/// One step selects at most this many values. Unions and `..` could otherwise multiply them without end.
const MAX_SELECTED: usize = 100_000;

pub(super) struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    /// `*`
    Children,
    /// `..`
    Descendants,
    Index(i64),
    Slice {
        start: i64,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<JsonPath>),
    /// The items for which the path finds something, and that compares in one of these ways with the operand.
    Filter(JsonPath, Option<(&'static [Ordering], Operand)>),
}

enum Operand {
    Literal(Value),
    Path(JsonPath),
}

impl JsonPath {
    pub(super) fn parse(text: &str) -> Option<Self> {
        parse(text, 0)
    }

    /// The first value that it selects. A step that makes no sense for one of its values spoils them all.
    pub(super) fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.select(vec![root])?.first().copied()
    }

    fn select<'a>(&self, start: Vec<&'a Value>) -> Option<Vec<&'a Value>> {
        self.0.iter().try_fold(start, |values, step| {
            let mut found = Vec::new();
            for value in values {
                step.select(value, &mut found).filter(|()| found.len() <= MAX_SELECTED)?;
            }
            Some(found)
        })
    }
}

impl Step {
    fn select<'a>(&self, value: &'a Value, found: &mut Vec<&'a Value>) -> Option<()> {
        let from_end = |index: i64, items: &[Value]| {
            usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok()
        };
        match (self, value) {
            (_, Value::Null) => {}
            (Self::Field(name), _) => found.extend(value.get(name)),
            (Self::Children, _) => found.extend(children(value)),
            (Self::Descendants, _) => descend(value, found),
            (Self::Union(paths), _) => {
                for path in paths {
                    found.extend(path.select(vec![value]).filter(|_| found.len() <= MAX_SELECTED)?);
                }
            }
            (Self::Index(index), Value::Array(items)) => found.push(items.get(from_end(*index, items)?)?),
            (Self::Slice { start, end, stride }, Value::Array(items)) => {
                let end = end.map_or(Some(items.len()), |end| from_end(end, items))?;
                found.extend(items.get(from_end(*start, items)?..end)?.iter().step_by(*stride));
            }
            (Self::Filter(path, test), Value::Array(items)) => {
                for item in items {
                    found.extend(passes(item, path, test.as_ref())?.then_some(item));
                }
            }
            _ => return None,
        }
        Some(())
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn descend<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    if children(value).next().is_some() {
        found.push(value);
        children(value).for_each(|child| descend(child, found));
    }
}

/// `None` if the two sides cannot be compared.
fn passes(item: &Value, path: &JsonPath, test: Option<&(&[Ordering], Operand)>) -> Option<bool> {
    let Some((wanted, operand)) = test else { return Some(path.first(item).is_some()) };
    let right = match operand {
        Operand::Literal(value) => vec![value],
        Operand::Path(path) => path.select(vec![item])?,
    };
    let order = match (path.select(vec![item])?.as_slice(), right.as_slice()) {
        ([], _) | (_, []) => return Some(false),
        ([Value::String(left)], [Value::String(right)]) => left.cmp(right),
        ([Value::Bool(left)], [Value::Bool(right)]) => left.cmp(right),
        ([Value::Number(left)], [Value::Number(right)]) => match (left.as_i64(), right.as_i64()) {
            (Some(left), Some(right)) => left.cmp(&right),
            (None, None) => left.as_f64()?.total_cmp(&right.as_f64()?),
            _ => return None,
        },
        _ => return None,
    };
    Some(wanted.contains(&order))
}

fn parse(mut rest: &str, nesting: usize) -> Option<JsonPath> {
    let mut steps = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', '@', '$']);
        if rest.is_empty() {
            return Some(JsonPath(steps));
        } else if let Some(after) = rest.strip_prefix("[?(") {
            let (condition, after) = split_unquoted(after, ")]")?;
            steps.push(parse_filter(condition, nesting)?);
            rest = after;
        } else if let Some(after) = rest.strip_prefix('[') {
            let (inside, after) = after.split_once(']')?;
            let mut choices =
                inside.split(',').map(|it| parse_choice(it.trim(), nesting)).collect::<Option<Vec<_>>>()?;
            steps.extend(if choices.len() == 1 { choices.remove(0).0 } else { vec![Step::Union(choices)] });
            rest = after;
        } else if let Some(after) = rest.strip_prefix("..") {
            steps.push(Step::Descendants);
            rest = if after.starts_with(char::is_alphanumeric) { &rest[1..] } else { after };
        } else {
            let (step, after) = parse_field(rest.strip_prefix('.')?);
            steps.push(step);
            rest = after;
        }
    }
}

/// A backslash lets a name hold a dot.
fn parse_field(text: &str) -> (Step, &str) {
    let mut is_escaped = false;
    let ends = |letter: char| {
        let was_escaped = is_escaped;
        is_escaped = letter == '\\' && !was_escaped;
        !was_escaped && (letter.is_whitespace() || ".,[]$@{}".contains(letter))
    };
    let (name, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
    (if name == "*" { Step::Children } else { Step::Field(name.replace('\\', "")) }, rest)
}

/// What brackets hold, or one part of it between commas.
fn parse_choice(text: &str, nesting: usize) -> Option<JsonPath> {
    if let Some(key) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return parse(&format!(".{key}"), deeper(nesting)?);
    }
    let number = |text: &str| if text.is_empty() { Some(None) } else { text.parse::<i64>().ok().map(Some) };
    let numbers = if text == "*" { vec![None; 2] } else { text.split(':').map(number).collect::<Option<_>>()? };
    let step = match numbers[..] {
        [index] => Step::Index(index.unwrap_or(0)),
        [start, end] => Step::Slice { start: start.unwrap_or(0), end, stride: 1 },
        [start, end, stride] => {
            let stride = usize::try_from(stride.unwrap_or(1)).ok().filter(|stride| *stride > 0)?;
            Step::Slice { start: start.unwrap_or(0), end, stride }
        }
        _ => return None,
    };
    Some(JsonPath(vec![step]))
}

fn parse_filter(condition: &str, nesting: usize) -> Option<Step> {
    use Ordering::{Equal, Greater, Less};
    const SIGNS: [char; 4] = ['!', '<', '>', '='];

    let nesting = deeper(nesting)?;
    let Some(start) = condition.find(SIGNS) else { return Some(Step::Filter(parse(condition, nesting)?, None)) };
    let (left, rest) = condition.split_at(start);
    let right = rest.trim_start_matches(SIGNS);
    let wanted: &[Ordering] = match rest.strip_suffix(right)? {
        "==" => &[Equal],
        "!=" => &[Less, Greater],
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => &[],
    };
    let right = right.trim();
    let operand = match right.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(text) => Operand::Literal(text.replace("\\'", "'").into()),
        None => serde_json::from_str(right)
            .map(Operand::Literal)
            .ok()
            .or_else(|| parse(right, nesting).map(Operand::Path))?,
    };
    Some(Step::Filter(parse(left, nesting)?, Some((wanted, operand))))
}

fn deeper(nesting: usize) -> Option<usize> {
    (nesting < MAX_NESTING).then_some(nesting + 1)
}

/// Splits at the first `mark` that is not within quotes.
fn split_unquoted<'a>(text: &'a str, mark: &str) -> Option<(&'a str, &'a str)> {
    let (mut quote, mut previous) = (None, ' ');
    for (at, letter) in text.char_indices() {
        match (quote, text[at..].strip_prefix(mark)) {
            (None, Some(after)) => return Some((&text[..at], after)),
            (None, None) if matches!(letter, '"' | '\'') => quote = Some(letter),
            (Some(open), _) if letter == open && previous != '\\' => quote = None,
            _ => {}
        }
        previous = letter;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn document() -> Value {
        json!({"a": {"b.c": 1, "d": null}, "l": [{"k": "x)]", "n": 1}, {"k": "y", "n": 2, "on": true}, {"n": 3}]})
    }

    #[test]
    fn each_sort_of_step_finds_its_first_value() {
        for (path, expected) in [
            (r".a.b\.c", "1"),
            (r".a['b\.c']", "1"),
            (".a.d", "null"),
            (".a.missing.deeper", "nothing"),
            (".a.*", "1"),
            (".l[-1].n", "3"),
            (".l[3].n", "nothing"),
            (".l[1:].n", "2"),
            (".l[*].on", "true"),
            (".l[2,1].k", r#""y""#),
            ("..on", "true"),
            (r#".l[?(@.k=="x)]")].n"#, "1"),
            (".l[?(@.k == 'y')].n", "2"),
            (".l[?(@.n>=3)].n", "3"),
            (".l[?(@.on)].n", "2"),
            (".l[?(@.k==1)].n", "nothing"),
            (".l[", "malformed"),
            (".l[a]", "malformed"),
        ] {
            let found =
                JsonPath::parse(path).map(|path| path.first(&document()).map_or("nothing".into(), Value::to_string));
            assert_eq!(found.as_deref().unwrap_or("malformed"), expected, "{path}");
        }
    }

    #[test]
    fn unions_cannot_multiply_without_bound() {
        let nested = (0..40).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(JsonPath::parse(&"[0,0]".repeat(40)).unwrap().first(&nested), None);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_a_path_finds_is_in_the_document(path in r#"(\.|\.l|\.a|\[|\]|\[\?\(|\)\]|@|'|"|\\|\*|:|,|-|1|==|é){0,10}"#) {
            let document = document();
            if let Some(found) = JsonPath::parse(&path).and_then(|path| path.first(&document)) {
                prop_assert!(document.to_string().contains(&found.to_string()));
            }
        }
    }
}
