use std::fmt::{self, Write};
use std::str::FromStr;

use super::SelectorError;

/// Requirements on fields, all of which must hold: `spec.nodeName=a,status.phase!=Failed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(pub Vec<FieldRequirement>);

/// One condition on one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldRequirement {
    /// Such as `spec.nodeName`.
    pub field: String,
    /// Whether the field must be `value`, or must not.
    pub equal: bool,
    /// Any text; it is escaped when the selector is written.
    pub value: String,
}

impl FieldSelector {
    /// Selects the objects whose `field` is `value`.
    pub fn equal(field: &str, value: &str) -> Self {
        Self(vec![FieldRequirement { field: field.into(), equal: true, value: value.into() }])
    }

    /// The value that `field` must have, if the selector demands one.
    pub fn required_value(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }
}

impl FromStr for FieldSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let at_separator = |letter| {
            let separates = letter == ',' && !escaped;
            escaped = letter == '\\' && !escaped;
            separates
        };
        text.split(at_separator).filter(|term| !term.is_empty()).map(parse_term).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Result<FieldRequirement, SelectorError> {
    let malformed = |expected| SelectorError::Syntax { found: term.into(), expected };
    let (field, written) = term.split_once('=').ok_or_else(|| malformed("FIELD=VALUE or FIELD!=VALUE"))?;
    let (field, equal, written) = match field.strip_suffix('!') {
        Some(field) => (field, false, written),
        None => (field, true, written.strip_prefix('=').unwrap_or(written)),
    };
    let (mut value, mut letters) = (String::new(), written.chars());
    while let Some(letter) = letters.next() {
        let letter = match letter {
            '\\' => letters.next().filter(|next| needs_escape(*next)),
            plain => Some(plain).filter(|plain| !needs_escape(*plain)),
        };
        value.push(letter.ok_or_else(|| malformed(r"a value in which '\' comes before each '\', ',' and '='"))?);
    }
    Ok(FieldRequirement { field: field.into(), equal, value })
}

fn needs_escape(letter: char) -> bool {
    matches!(letter, '\\' | ',' | '=')
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, FieldRequirement { field, equal, value }) in self.0.iter().enumerate() {
            write!(formatter, "{}{field}{}", if index == 0 { "" } else { "," }, if *equal { "=" } else { "!=" })?;
            for letter in value.chars() {
                if needs_escape(letter) {
                    formatter.write_char('\\')?;
                }
                formatter.write_char(letter)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_have_three_operators_and_escapes() {
        let selector: FieldSelector = r"a==1,b!=,,c=x\,y\=\\".parse().unwrap();
        assert_eq!(selector.to_string(), r"a=1,b!=,c=x\,y\=\\");
        assert_eq!((selector.required_value("c"), selector.required_value("b")), (Some(r"x,y=\"), None));
        for text in ["a", "a=b=c", r"a=\b", r"a=b\", "a in (b)"] {
            assert!(text.parse::<FieldSelector>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_value_stays_one_value() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value: String =
                (0..random.usize(..6)).filter_map(|_| random.choice(['a', ',', '=', '!', '\\', 'é'])).collect();
            let selector = FieldSelector::equal("metadata.name", &value);
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }
}
