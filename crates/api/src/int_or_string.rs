use std::fmt;

/// A port's number or name, or a count or percentage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IntOrString {
    /// A JSON number.
    Int(i32),
    /// A JSON string.
    String(String),
}

impl IntOrString {
    /// The number in a string such as `25%`.
    pub fn percent(&self) -> Option<u32> {
        let Self::String(text) = self else { return None };
        let digits = text.strip_suffix('%')?;
        digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
    }

    /// The count itself, or that percentage of `total`. `None` for any other string.
    pub fn share_of(&self, total: i32, round_up: bool) -> Option<i32> {
        if let Self::Int(count) = self {
            return Some(*count);
        }
        let hundredths = i128::from(self.percent()?) * i128::from(total);
        let share = (hundredths + if round_up { 99 } else { 0 }).div_euclid(100);
        Some(i32::try_from(share).unwrap_or(i32::MAX))
    }
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl From<i32> for IntOrString {
    fn from(number: i32) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for IntOrString {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl fmt::Display for IntOrString {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(formatter),
            Self::String(text) => text.fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_as_asked() {
        let quarter = IntOrString::from("25%");
        assert_eq!((quarter.share_of(6, true), quarter.share_of(6, false)), (Some(2), Some(1)));
        assert_eq!(quarter.share_of(8, true), Some(2));
        assert_eq!(IntOrString::from(3).share_of(100, true), Some(3));
        assert_eq!(IntOrString::from("4000000000%").share_of(i32::MAX, true), Some(i32::MAX));
        for text in ["25", "%", "-5%", "+5%", "2.5%"] {
            assert_eq!(IntOrString::from(text).share_of(6, true), None, "{text}");
        }
    }
}
