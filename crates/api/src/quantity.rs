//! Amounts such as `500m` and `64Mi`.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Neg};
use std::str::FromStr;

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10⁻⁹ upwards, in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const NANO: i32 = -9;
const MAX_EXPONENT: i32 = 9999;

/// An exact amount, to a billionth. Two are equal if their values are, however they were written.
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    /// The value is `digits` × 10^`exponent`. `digits` never ends in a zero, and zero has the exponent 0.
    digits: i128,
    exponent: i32,
    notation: Notation,
}

/// A quantity is written back in the notation it came in.
#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is not a quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    /// It is not a number with a known suffix.
    #[error("not a quantity such as 2, 0.5, 250m, 64Mi or 1e6")]
    Malformed,
    /// It is past the limits.
    #[error("a quantity has at most 38 significant digits and an exponent of at most {MAX_EXPONENT}")]
    OutOfRange,
}

impl Quantity {
    /// A whole number, in decimal notation.
    pub fn from_units(units: i64) -> Self {
        Self::new(units.into(), 0, Notation::Decimal)
    }

    /// A number of thousandths, in decimal notation.
    pub fn from_millis(millis: i64) -> Self {
        Self::new(millis.into(), -3, Notation::Decimal)
    }

    /// A number of bytes, in binary notation.
    pub fn from_bytes(bytes: i64) -> Self {
        Self::new(bytes.into(), 0, Notation::Binary)
    }

    /// The value, rounded away from zero; it stops at the ends of `i64`.
    pub fn units(&self) -> i64 {
        saturate(self.scaled(0))
    }

    /// The value in thousandths, rounded away from zero; it stops at the ends of `i64`.
    pub fn millis(&self) -> i64 {
        saturate(self.scaled(-3))
    }

    /// Whether it is zero.
    pub fn is_zero(&self) -> bool {
        self.digits == 0
    }

    /// Whether it is below zero.
    pub fn is_negative(&self) -> bool {
        self.digits < 0
    }

    /// Whether it has no fraction.
    pub fn is_whole(&self) -> bool {
        self.exponent >= 0
    }

    /// Rounded away from zero to a thousandth, as resource lists are stored.
    pub fn rounded_to_millis(self) -> Self {
        self.rounded(-3)
    }

    fn new(mut digits: i128, mut exponent: i32, notation: Notation) -> Self {
        while digits != 0 && digits % 10 == 0 {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        Self { digits, exponent: if digits == 0 { 0 } else { exponent }, notation }
    }

    fn rounded(self, exponent: i32) -> Self {
        if self.exponent >= exponent { self } else { Self::new(self.scaled(exponent), exponent, self.notation) }
    }

    /// The value in units of 10^`exponent`, rounded away from zero and saturating.
    fn scaled(&self, exponent: i32) -> i128 {
        let factor = 10_i128.saturating_pow(self.exponent.abs_diff(exponent));
        if self.exponent >= exponent {
            self.digits.saturating_mul(factor)
        } else {
            self.digits / factor + (self.digits % factor).signum()
        }
    }
}

fn saturate(value: i128) -> i64 {
    i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX })
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        if text.is_empty() {
            return Err(QuantityError::Malformed);
        }
        let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let (notation, power) = parse_suffix(suffix)?;

        // Zeros at the end go into the exponent, so that they do not count as digits.
        let fraction = fraction.trim_end_matches('0');
        let kept = if fraction.is_empty() { whole.trim_end_matches('0') } else { whole };
        let shift = |length: usize| i32::try_from(length).ok().filter(|length| *length <= MAX_EXPONENT);
        let read = || {
            let append = |sum: i128, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
            let digits = kept.bytes().chain(fraction.bytes()).try_fold(0, append)?;
            let digits = if text.starts_with('-') { -digits } else { digits };
            let exponent = shift(whole.len() - kept.len())? - shift(fraction.len())?;
            Some(match notation {
                Notation::Binary => Self::new(digits.checked_mul(1 << power)?, exponent, notation),
                _ => Self::new(digits, exponent + power, notation),
            })
        };
        let value = read().filter(|value| value.exponent <= MAX_EXPONENT).ok_or(QuantityError::OutOfRange)?;
        let value = value.rounded(NANO);
        // Upstream caps binary amounts, and only those.
        let cap = Self::from_bytes(i64::MAX);
        Ok(if notation == Notation::Binary { value.clamp(-cap, cap) } else { value })
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The suffix's notation, and its power of two if that is binary, or else of ten.
fn parse_suffix(suffix: &str) -> Result<(Notation, i32), QuantityError> {
    if let Some((step, _)) = (0..).zip(DECIMAL_SUFFIXES).find(|(_, known)| *known == suffix) {
        return Ok((Notation::Decimal, NANO + 3 * step));
    }
    if let Some((step, _)) = (0..).zip(BINARY_SUFFIXES).find(|(_, known)| *known == suffix) {
        return Ok((Notation::Binary, 10 * step));
    }
    let power = suffix.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i32>().ok());
    match power.ok_or(QuantityError::Malformed)? {
        power if power.unsigned_abs() <= MAX_EXPONENT.unsigned_abs() => Ok((Notation::Exponent, power)),
        _ => Err(QuantityError::OutOfRange),
    }
}

/// The canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.notation == Notation::Binary && self.is_whole() && self.scaled(0).unsigned_abs() >= 1024 {
            let bytes = self.scaled(0);
            let step = (bytes.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(formatter, "{}{}", bytes >> (10 * step), BINARY_SUFFIXES[step]);
        }
        let spare = self.exponent.rem_euclid(3);
        let power = self.exponent - spare;
        write!(formatter, "{}{}", self.digits, &"00"[..spare.unsigned_abs() as usize])?;
        match DECIMAL_SUFFIXES.get((power - NANO).unsigned_abs() as usize / 3) {
            Some(suffix) if self.notation != Notation::Exponent || power == 0 => formatter.write_str(suffix),
            _ => write!(formatter, "e{power}"),
        }
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        // At most one side is scaled up, so saturation cannot make unequal values look equal.
        let finer = self.exponent.min(other.exponent);
        self.scaled(finer).cmp(&other.scaled(finer))
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Quantity {}

impl Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self { digits: self.digits.saturating_neg(), ..self }
    }
}

/// The sum has the notation of its first term that is not zero. Past 38 digits it saturates.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.is_zero() {
            return other;
        }
        let finer = self.exponent.min(other.exponent);
        Self::new(self.scaled(finer).saturating_add(other.scaled(finer)), finer, self.notation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_are_written_in_canonical_form() {
        let cases = "0.5=500m 1024Mi=1Gi 1000=1k 1500=1500 1.5Gi=1536Mi 0.5Ki=512 0.1Ki=102400m 0Gi=0 -0=0 +5=5 \
                     1e3=1e3 12e4=120e3 1E0=1 1e-3=1e-3 1E=1E 1000E=1e21 0.0000000001=1n -0.0000000001=-1n \
                     100Ei=9223372036854775807 1e100=10e99 2000m=2 5.=5 .5=500m 007=7 1000Ki=1000Ki";
        for (text, canonical) in cases.split_whitespace().filter_map(|case| case.split_once('=')) {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "lots", "1K", "1 Gi", "1mi", "1e", "1e1.5", "1.2.3", "--1", "1é"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed), "{text}");
        }
        for text in ["1e99999", "1e-2147483648", &"7".repeat(40), &format!("1{}", "0".repeat(20_000))] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::OutOfRange), "{text}");
        }
    }

    #[test]
    fn values_round_away_from_zero_and_saturate() {
        assert_eq!((quantity("1500m").units(), quantity("-1500m").units()), (2, -2));
        assert_eq!((quantity("1u").millis(), quantity("64Mi").units()), (1, 64 << 20));
        assert_eq!(quantity("1e100").millis(), i64::MAX);
        assert_eq!(quantity("1234567n").rounded_to_millis().to_string(), "2m");
    }

    #[test]
    fn comparison_and_addition_ignore_notation() {
        assert_eq!(quantity("1Ki"), quantity("1024"));
        assert!(quantity("1G") < quantity("1Gi") && quantity("1e100") < quantity("1e101"));
        assert!(quantity("1n") < quantity("1e100") && quantity("-1e100") < quantity("0"));
        assert_eq!((Quantity::default() + quantity("512Mi") + quantity("536870912")).to_string(), "1Gi");
        assert_eq!((quantity("1") + -quantity("250m")).to_string(), "750m");
    }

    #[test]
    fn whatever_parses_keeps_its_value_when_written_and_read() {
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(1), 0);
        let pieces = ["0", "1", "7", "000", "1024", "999999999999", ".", "-", "e", "m", "n", "Ki", "Ei", "E", "k"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(1..6)).filter_map(|_| random.choice(pieces)).collect();
            if let Ok(value) = text.parse::<Quantity>() {
                assert_eq!(value.to_string().parse(), Ok(value), "{text}");
                parsed += 1;
            }
        }
        assert!(parsed > 5000);
    }
}
