use std::fmt;
use std::iter::Peekable;
use std::str::FromStr;

use super::SelectorError;
use crate::meta::v1::{LabelSelector, LabelSelectorRequirement};
use crate::{Map, names};

/// Requirements on labels, all of which must hold. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

/// One condition on one label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    key: String,
    operator: Operator,
    values: Vec<String>,
}

/// How a label is compared with a requirement's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// It is the one value.
    Equals,
    /// It is absent, or not the one value.
    NotEquals,
    /// It is one of the values.
    In,
    /// It is absent, or none of the values.
    NotIn,
    /// It is present.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// It is a number above the one value.
    GreaterThan,
    /// It is a number below the one value.
    LessThan,
}

impl Requirement {
    /// Checks that the key and values are well formed, and suit the operator.
    pub fn new(key: &str, operator: Operator, mut values: Vec<String>) -> Result<Self, SelectorError> {
        names::qualified_name(key).map_err(|error| SelectorError::Key(key.into(), error))?;
        let (suits, takes) = match operator {
            Operator::Equals | Operator::NotEquals => (values.len() == 1, "one value"),
            Operator::In | Operator::NotIn => (!values.is_empty(), "at least one value"),
            Operator::Exists | Operator::DoesNotExist => (values.is_empty(), "no values"),
            Operator::GreaterThan | Operator::LessThan => {
                (matches!(&values[..], [one] if one.parse::<i64>().is_ok()), "one whole number")
            }
        };
        if !suits {
            return Err(SelectorError::Values(key.into(), takes));
        }
        for value in &values {
            names::label_value(value).map_err(|error| SelectorError::Value(value.clone(), error))?;
        }
        values.sort_unstable();
        values.dedup();
        Ok(Self { key: key.into(), operator, values })
    }

    /// The label that it looks at.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The values that the label must be among, if it demands that; an index can then find the candidates.
    pub fn allowed_values(&self) -> Option<&[String]> {
        matches!(self.operator, Operator::Equals | Operator::In).then_some(&self.values)
    }

    /// As objects write it. They cannot compare numbers.
    pub fn to_expression(&self) -> Option<LabelSelectorRequirement> {
        let operator = match self.operator {
            Operator::Equals | Operator::In => "In",
            Operator::NotEquals | Operator::NotIn => "NotIn",
            Operator::Exists => "Exists",
            Operator::DoesNotExist => "DoesNotExist",
            Operator::GreaterThan | Operator::LessThan => return None,
        };
        Some(LabelSelectorRequirement { key: self.key.clone(), operator: operator.into(), values: self.values.clone() })
    }

    /// Whether it holds for a label with this value, or none.
    pub fn accepts(&self, label: Option<&str>) -> bool {
        let listed = || label.is_some_and(|label| self.values.binary_search_by(|v| v.as_str().cmp(label)).is_ok());
        let numbers = || label?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::Equals | Operator::In => listed(),
            Operator::NotEquals | Operator::NotIn => !listed(),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(label, bound)| label > bound),
            Operator::LessThan => numbers().is_some_and(|(label, bound)| label < bound),
        }
    }
}

impl Selector {
    /// Its requirements, sorted by key.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether it has no requirements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it selects an object with these labels.
    pub fn matches(&self, labels: &Map<String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// Whether it selects an object whose labels `label` looks up.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(label(&requirement.key)))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements = Vec::from_iter(requirements);
        requirements.sort_by(|one, other| one.key.cmp(&other.key));
        Self(requirements)
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = SelectorError;

    fn try_from(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let labels = selector
            .match_labels
            .iter()
            .map(|(key, value)| Requirement::new(key, Operator::Equals, vec![value.clone()]));
        let expressions = selector.match_expressions.iter().map(|expression| {
            let operator = match expression.operator.as_str() {
                "In" => Operator::In,
                "NotIn" => Operator::NotIn,
                "Exists" => Operator::Exists,
                "DoesNotExist" => Operator::DoesNotExist,
                other => return Err(SelectorError::Operator(other.into())),
            };
            Requirement::new(&expression.key, operator, expression.values.clone())
        });
        labels.chain(expressions).collect()
    }
}

const SYMBOLS: [&str; 9] = ["!=", "==", "=", "!", "<", ">", "(", ")", ","];

/// Splits text into symbols and the words between them.
struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let word_end = || text.find(|c: char| c.is_ascii_whitespace() || "!=<>(),".contains(c)).unwrap_or(text.len());
        let length = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).map_or_else(word_end, |s| s.len());
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        (!token.is_empty()).then_some(token)
    }
}

struct Parser<'a>(Peekable<Tokens<'a>>);

impl<'a> Parser<'a> {
    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !SYMBOLS.contains(token))
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.0.next_if_eq(&symbol).is_some()
    }

    fn unexpected(&mut self, expected: &'static str) -> SelectorError {
        SelectorError::Syntax { found: self.0.next().unwrap_or_default().into(), expected }
    }

    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.take("!");
        let key = self.word().ok_or_else(|| self.unexpected("a label key"))?;
        let operator = match self.0.peek().copied() {
            _ if negated => return Requirement::new(key, Operator::DoesNotExist, Vec::new()),
            None | Some(",") => return Requirement::new(key, Operator::Exists, Vec::new()),
            Some("=" | "==") => Operator::Equals,
            Some("!=") => Operator::NotEquals,
            Some("in") => Operator::In,
            Some("notin") => Operator::NotIn,
            Some(">") => Operator::GreaterThan,
            Some("<") => Operator::LessThan,
            Some(_) => return Err(self.unexpected("=, ==, !=, in, notin, < or >")),
        };
        self.0.next();
        let values = if matches!(operator, Operator::In | Operator::NotIn) { self.set()? } else { vec![self.value()] };
        Requirement::new(key, operator, values)
    }

    /// A value that is left out is the empty string.
    fn value(&mut self) -> String {
        self.word().unwrap_or_default().into()
    }

    fn set(&mut self) -> Result<Vec<String>, SelectorError> {
        if !self.take("(") {
            return Err(self.unexpected("'('"));
        }
        let mut values = vec![self.value()];
        while self.take(",") {
            values.push(self.value());
        }
        if self.take(")") { Ok(values) } else { Err(self.unexpected("',' or ')'")) }
    }
}

/// Reads the form of a `labelSelector` parameter: `tier in (front,back),!canary`.
impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let (mut parser, mut requirements) = (Parser(Tokens(text).peekable()), Vec::new());
        while parser.0.peek().is_some() {
            if !requirements.is_empty() && !parser.take(",") {
                return Err(parser.unexpected("','"));
            }
            requirements.push(parser.requirement()?);
        }
        Ok(requirements.into_iter().collect())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Requirement { key, operator, values }) in self.0.iter().enumerate() {
            let (comma, values) = (if index == 0 { "" } else { "," }, values.join(","));
            match operator {
                Operator::Equals => write!(formatter, "{comma}{key}={values}"),
                Operator::NotEquals => write!(formatter, "{comma}{key}!={values}"),
                Operator::In => write!(formatter, "{comma}{key} in ({values})"),
                Operator::NotIn => write!(formatter, "{comma}{key} notin ({values})"),
                Operator::Exists => write!(formatter, "{comma}{key}"),
                Operator::DoesNotExist => write!(formatter, "{comma}!{key}"),
                Operator::GreaterThan => write!(formatter, "{comma}{key}>{values}"),
                Operator::LessThan => write!(formatter, "{comma}{key}<{values}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json::from_value;

    #[test]
    fn each_operator_selects() {
        let labels: Map<String> = from_value(json!({"tier": "front", "size": "5", "blank": ""})).unwrap();
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in [
            "",
            " ",
            "tier",
            "!zone",
            "tier==front",
            "zone!=a",
            " tier in ( back, front ) ,size>4",
            "blank=",
            "blank in ()",
        ] {
            assert!(selects(text), "{text}");
        }
        for text in ["zone", "!tier", "tier=back", "tier!=front", "tier notin (front)", "size<5", "tier>1", "zone="] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in ["=a", "a,", ",a", "a b", "a=b=c", "a in b", "a in (b", "a in (b c)", "!a=b", "a>b", "-a", "a=é"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_structured_selector_is_checked_and_sorted() {
        let convert = |value| Selector::try_from(&from_value::<LabelSelector>(value).unwrap());
        let expression = |operator, values| json!([{"key": "a", "operator": operator, "values": values}]);
        let both = json!({"matchLabels": {"b": "1"}, "matchExpressions": expression("NotIn", vec!["y", "x"])});
        assert_eq!(convert(both).unwrap().to_string(), "a notin (x,y),b=1");
        for (operator, values) in [("In", vec![]), ("Exists", vec!["x"]), ("Near", vec![])] {
            assert!(convert(json!({"matchExpressions": expression(operator, values)})).is_err(), "{operator}");
        }
    }

    #[test]
    fn whatever_parses_survives_being_written_and_read() {
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
        let pieces = ["a", "b", "7", " in (", " notin (", "in", ")", ",", "=", "!=", "!", ">", " ", "é"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..8)).filter_map(|_| random.choice(pieces)).collect();
            if let Ok(selector) = text.parse::<Selector>() {
                assert_eq!(selector.to_string().parse(), Ok(selector), "{text}");
                parsed += 1;
            }
        }
        assert!(parsed > 1000);
    }
}
