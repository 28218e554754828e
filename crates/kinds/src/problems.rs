//! Reporting what is wrong with an object, field by field.

use std::cell::RefCell;
use std::fmt::{self, Debug, Display};
use std::ops::RangeInclusive;

use setpoint_api::meta::v1::StatusCause;
use setpoint_api::names::NameRule;

/// At most this many problems, and as many warnings, are reported for one write.
const MAX_FINDINGS: usize = 500;
/// A value that a message repeats is cut to this many bytes.
const MAX_QUOTED: usize = 256;
/// And what it says about the value, to this many.
const MAX_REASON: usize = 8192;

/// Why a write cannot go ahead.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Fields have values that are not allowed.
    #[error("{} invalid fields", .0.len())]
    Invalid(Vec<StatusCause>),
    /// The request makes no sense, whatever is stored.
    #[error("{0}")]
    BadRequest(String),
    /// The stored object's state does not allow it.
    #[error("{0}")]
    Conflict(String),
    /// An admission plugin does not allow it.
    #[error("{0}")]
    Forbidden(String),
    /// There is nothing left to allocate.
    #[error("{0}")]
    Exhausted(String),
    /// A subresource was written, but there is no object.
    #[error("no such object")]
    Missing,
}

impl Refusal {
    /// Runs `check`, and refuses if it reports a problem.
    pub fn unless_valid(check: impl FnOnce(&Problems)) -> Result<(), Self> {
        let causes = Findings::collect(check).causes;
        if causes.is_empty() { Ok(()) } else { Err(Self::Invalid(causes)) }
    }
}

/// All that validation found.
#[derive(Debug, Default)]
pub struct Findings {
    /// Any of these refuses the write.
    pub causes: Vec<StatusCause>,
    /// For the client's eyes only.
    pub warnings: Vec<String>,
}

impl Findings {
    /// What `check` reports, given the root of an object.
    pub fn collect(check: impl FnOnce(&Problems)) -> Self {
        let findings = RefCell::default();
        check(&Problems { parent: None, step: Step::Field(""), findings: &findings });
        findings.into_inner()
    }
}

/// A place in an object at which to report. Stepping to a child allocates nothing.
#[derive(Clone, Copy)]
pub struct Problems<'a> {
    parent: Option<&'a Problems<'a>>,
    step: Step<'a>,
    findings: &'a RefCell<Findings>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
    Key(&'a str),
}

/// The path, such as `spec.containers[0].name`.
impl Display for Problems<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(parent) = self.parent else { return Ok(()) };
        match self.step {
            Step::Field(name) if parent.parent.is_none() => formatter.write_str(name),
            Step::Field(name) => write!(formatter, "{parent}.{name}"),
            Step::Index(index) => write!(formatter, "{parent}[{index}]"),
            Step::Key(key) => write!(formatter, "{parent}[{}]", &key[..key.floor_char_boundary(4 * MAX_QUOTED)]),
        }
    }
}

impl Problems<'_> {
    /// A field of this place. `field` may be several steps, joined by dots.
    pub fn at<'a>(&'a self, field: &'a str) -> Problems<'a> {
        Problems { parent: Some(self), step: Step::Field(field), findings: self.findings }
    }

    /// Whether this is the object as a whole.
    pub(crate) fn is_root(&self) -> bool {
        self.parent.is_none()
    }

    /// An item of this list.
    pub fn index(&self, index: usize) -> Problems<'_> {
        Problems { parent: Some(self), step: Step::Index(index), findings: self.findings }
    }

    /// An entry of this map.
    pub fn key<'a>(&'a self, key: &'a str) -> Problems<'a> {
        Problems { parent: Some(self), step: Step::Key(key), findings: self.findings }
    }

    /// Each of this list's `items`, with its place.
    pub fn each<'a, T>(&'a self, items: &'a [T]) -> impl Iterator<Item = (&'a T, Problems<'a>)> {
        items.iter().enumerate().map(|(index, item)| (item, self.index(index)))
    }

    /// It must be set. `why` may be empty.
    pub fn required(&self, why: impl Display) {
        self.report("FieldValueRequired", format_args!("Required value"), &why);
    }

    /// Its value is not allowed.
    pub fn invalid(&self, value: impl Debug, why: impl Display) {
        self.report("FieldValueInvalid", format_args!("Invalid value: {}", Quoted(&value)), &why);
    }

    /// Its value is of another type than its schema gives.
    pub(crate) fn wrong_type(&self, value: impl Debug, why: impl Display) {
        self.report("FieldValueTypeInvalid", format_args!("Invalid value: {}", Quoted(&value)), &why);
    }

    /// It may not be set, or changed, in these circumstances.
    pub fn forbidden(&self, why: impl Display) {
        self.report("FieldValueForbidden", format_args!("Forbidden"), &why);
    }

    /// Its value is none of the `supported` ones.
    pub fn unsupported(&self, value: impl Debug, supported: &[&str]) {
        self.unsupported_among(value, format_args!("\"{}\"", supported.join("\", \"")));
    }

    /// The same, with the supported values already quoted and joined.
    pub(crate) fn unsupported_among(&self, value: impl Debug, supported: impl Display) {
        let why = format_args!("supported values: {supported}");
        self.report("FieldValueNotSupported", format_args!("Unsupported value: {}", Quoted(&value)), &why);
    }

    /// Its value was used before.
    pub fn duplicate(&self, value: impl Debug) {
        self.report("FieldValueDuplicate", format_args!("Duplicate value: {}", Quoted(&value)), &"");
    }

    /// Its value names something that is not there.
    pub fn not_found(&self, value: impl Debug) {
        self.report("FieldValueNotFound", format_args!("Not found: {}", Quoted(&value)), &"");
    }

    /// It has more than `limit` bytes.
    pub fn too_long(&self, limit: usize) {
        self.report("FieldValueTooLong", format_args!("Too long"), &format_args!("the limit is {limit} bytes"));
    }

    /// It has `count` items, more than `limit`.
    pub fn too_many(&self, count: usize, limit: usize) {
        self.report(
            "FieldValueTooMany",
            format_args!("Too many: {count}"),
            &format_args!("the limit is {limit} items"),
        );
    }

    /// The write goes ahead, but the client should hear of this.
    pub fn warn(&self, text: impl Display) {
        let warnings = &mut self.findings.borrow_mut().warnings;
        if warnings.len() < MAX_FINDINGS {
            warnings.push(if self.parent.is_some() { format!("{self}: {text}") } else { text.to_string() });
        }
    }

    /// Checks that `name` has the form of `rule`.
    pub fn name(&self, name: &str, rule: NameRule) {
        if let Err(why) = rule(name) {
            self.invalid(name, why);
        }
    }

    /// Checks that `value` is not empty, and tells whether that is so.
    pub fn present(&self, value: &str) -> bool {
        if value.is_empty() {
            self.required("");
        }
        !value.is_empty()
    }

    /// Checks that `value` is among the `supported` ones.
    pub fn one_of(&self, value: &str, supported: &[&str]) {
        if !supported.contains(&value) {
            self.unsupported(value, supported);
        }
    }

    /// Checks that a `count` of items is within `limit`, and tells whether that is so.
    pub fn at_most(&self, count: usize, limit: usize) -> bool {
        if count > limit {
            self.too_many(count, limit);
        }
        count <= limit
    }

    /// Checks that no two of this list's items have the same of `keys`. `field` is where an item has it, if anywhere.
    pub fn distinct<K: Ord + Debug>(&self, keys: impl IntoIterator<Item = K>, field: &str) {
        let mut seen = std::collections::BTreeSet::new();
        for (index, key) in keys.into_iter().enumerate() {
            if let Some(key) = seen.replace(key) {
                let item = self.index(index);
                if field.is_empty() { item } else { item.at(field) }.duplicate(key);
            }
        }
    }

    /// Checks that `value` is zero or more.
    pub fn non_negative(&self, value: impl Into<i64>) {
        let value = value.into();
        if value < 0 {
            self.invalid(value, "must not be negative");
        }
    }

    /// Checks that `value` lies in `range`.
    pub fn within(&self, value: impl Into<i64>, range: RangeInclusive<i64>) {
        let value = value.into();
        if !range.contains(&value) {
            self.invalid(value, format_args!("must be from {} to {}", range.start(), range.end()));
        }
    }

    /// Checks that an update leaves the value alone. Clients match on the phrase.
    pub fn immutable<T: PartialEq + Debug + ?Sized>(&self, new: &T, old: &T) {
        if new != old {
            self.invalid(new, "field is immutable");
        }
    }

    /// Runs `check`, and tells whether it reported no problem.
    pub fn passes(&self, check: impl FnOnce()) -> bool {
        let before = self.findings.borrow().causes.len();
        check();
        self.findings.borrow().causes.len() == before
    }

    /// Whether a problem that passes `test` has been reported, anywhere in the object.
    pub(crate) fn has_any(&self, test: impl Fn(&StatusCause) -> bool) -> bool {
        self.findings.borrow().causes.iter().any(test)
    }

    #[cold]
    pub(crate) fn report(&self, reason: &str, what: fmt::Arguments, why: &dyn Display) {
        let causes = &mut self.findings.borrow_mut().causes;
        if causes.len() < MAX_FINDINGS {
            let why = cut(format_args!("{why}"), MAX_REASON);
            let message = if why.is_empty() { what.to_string() } else { format!("{what}: {why}") };
            causes.push(StatusCause { reason: reason.into(), message, field: self.to_string() });
        }
    }
}

struct Quoted<'a>(&'a dyn Debug);

impl Display for Quoted<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&unwrapped(&cut(format_args!("{:?}", self.0), MAX_QUOTED)))
    }
}

/// A value's `Debug` text as its author wrote it: without the variants of `Option` and `IntOrString`, at any depth.
fn unwrapped(mut text: &str) -> String {
    // For each open parenthesis, whether it is shown.
    let (mut plain, mut open, mut is_quoted) = (String::new(), Vec::new(), false);
    while let Some(first) = text.chars().next() {
        let wrapper = ["Some(", "Int(", "String("].into_iter().find(|wrapper| text.starts_with(wrapper));
        let mut length = first.len_utf8();
        let shown = match (first, wrapper) {
            ('\\', _) if is_quoted => {
                length = text.ceil_char_boundary(2);
                &text[..length]
            }
            ('"', _) => {
                is_quoted = !is_quoted;
                "\""
            }
            _ if is_quoted => &text[..length],
            (_, Some(wrapper)) => {
                length = wrapper.len();
                open.push(false);
                ""
            }
            ('N', _) if text.starts_with("None") => {
                length = "None".len();
                "null"
            }
            ('(', _) => {
                open.push(true);
                "("
            }
            (')', _) if open.pop() == Some(false) => "",
            _ => &text[..length],
        };
        plain.push_str(shown);
        text = &text[length..];
    }
    plain
}

/// The first `limit` bytes of `text`. The rest is never formatted, so a large value costs no more than a small one.
fn cut(text: fmt::Arguments, limit: usize) -> String {
    struct Cut(String, usize);

    impl fmt::Write for Cut {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            let fitting = piece.floor_char_boundary(self.1.saturating_sub(self.0.len()));
            self.0.push_str(&piece[..fitting]);
            if fitting < piece.len() { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let mut out = Cut(String::new(), limit);
    let is_whole = fmt::write(&mut out, text).is_ok();
    if is_whole { out.0 } else { out.0 + "…" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_has_its_path_reason_and_value() {
        let found = Findings::collect(|root| {
            root.at("spec").at("containers").index(1).at("limits").key("cpu").invalid("x", "is no amount");
            root.at("spec.node").warn("is going away");
        });
        let cause = &found.causes[0];
        assert_eq!((&*cause.field, &*cause.reason), ("spec.containers[1].limits[cpu]", "FieldValueInvalid"));
        assert_eq!(cause.message, r#"Invalid value: "x": is no amount"#);
        assert_eq!(found.warnings, ["spec.node: is going away"]);
    }

    #[test]
    fn a_value_is_shown_without_the_types_that_wrap_it() {
        use setpoint_api::IntOrString::{Int, String};

        let cases: [(&dyn Debug, &str); 5] = [
            (&Some(3), "3"),
            (&None::<i32>, "null"),
            (&Some([Int(1), String("2%".into())]), r#"[1, "2%"]"#),
            (&(Some("a"), Some((1, None::<bool>))), r#"("a", (1, null))"#),
            (&Some(r#"é") Some(None) \"#), r#""é\") Some(None) \\""#),
        ];
        for (value, expected) in cases {
            assert_eq!(Quoted(value).to_string(), expected);
        }
    }

    #[test]
    fn a_report_is_bounded_however_bad_the_object() {
        let long = "é".repeat(5000);
        let found = Findings::collect(|root| (0..1000).for_each(|_| root.at("a").duplicate(&long)));
        assert_eq!(found.causes.len(), MAX_FINDINGS);
        assert!(found.causes[0].message.len() < 2 * MAX_QUOTED);
        let found = Findings::collect(|root| root.unsupported("x", &[long.as_str(); 100]));
        assert!(found.causes[0].message.len() < MAX_REASON + MAX_QUOTED);
    }
}
