//! How much of the full work to do.

use std::str::FromStr;

/// A percentage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Size(f64);

impl Size {
    pub(crate) fn is_full(self) -> bool {
        self.0 >= 100.0
    }

    /// This share of `full`, and at least two, which is the least that has a first and a last.
    pub(crate) fn of(self, full: usize) -> usize {
        ((full as f64 * self.0 / 100.0).round() as usize).max(2)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%').and_then(|number| number.parse().ok());
        let percent = percent.filter(|percent| *percent > 0.0 && *percent <= 100.0);
        percent.map(Self).ok_or("expected a percentage above 0 and up to 100, such as 10%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_percentage() {
        for (text, count, full) in [("100%", 5000, true), ("2.5%", 125, false), ("0.001%", 2, false)] {
            let size: Size = text.parse().unwrap();
            assert_eq!((size.of(5000), size.is_full()), (count, full), "{text}");
        }
        for text in ["10", "0%", "-1%", "101%", "NaN%", "%"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
