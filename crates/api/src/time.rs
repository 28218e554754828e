//! Instants as the API writes them: RFC 3339, in UTC, from the year 0 to 9999.

use std::cell::Cell;
use std::fmt;
use std::ops::{Add, RangeInclusive};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::SignedDuration;
use jiff::civil::{DateTime, datetime};

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const MILLION: i64 = 1_000_000;
/// Go's zero time, the start of the year 1.
const UNSET_SECONDS: i64 = -62_135_596_800;
const MICROS: RangeInclusive<i64> = -62_167_219_200 * MILLION..=253_402_300_800 * MILLION - 1;

thread_local! {
    /// What stands in for the wall clock on this thread.
    static CLOCK: Cell<Option<fn() -> MicroTime>> = const { Cell::new(None) };
}

/// An instant, to the second. The default is unset, which JSON shows as `null` and which sorts before real times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// An instant, to the microsecond. The default is unset, as for [`Time`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MicroTime(i64);

/// Text that is not a time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not an RFC 3339 time such as {0}")]
pub struct TimeError(&'static str);

impl Time {
    /// The wall clock. Decisions take the time as an argument instead.
    pub fn now() -> Self {
        MicroTime::now().into()
    }

    /// `None` outside the years 0 to 9999.
    pub fn from_unix(seconds: i64) -> Option<Self> {
        MicroTime::from_unix_micros(seconds.checked_mul(MILLION)?).map(Self::from)
    }

    /// Seconds since 1970.
    pub fn unix(self) -> i64 {
        self.0
    }

    /// Whether it is the zero value.
    pub fn is_unset(self) -> bool {
        self == Self::default()
    }

    /// This time moved by `seconds` either way, stopping at the ends of the range.
    pub fn plus_seconds(self, seconds: i64) -> Self {
        MicroTime::clamped(self.0.saturating_add(seconds).saturating_mul(MILLION)).into()
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        MicroTime::from(self).since(earlier)
    }

    /// As it is shown, up to its zone. Every stored object has several, and `fmt` takes ten times as long.
    pub(crate) fn digits(self) -> [u8; 19] {
        let (civil, mut text) = (MicroTime::from(self).civil(), *b"0000-00-00T00:00:00");
        let year = [civil.year() / 100, civil.year() % 100].map(|half| half as i8);
        let parts = [year[0], year[1], civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
        for (at, part) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(parts.map(i8::cast_unsigned)) {
            (text[at], text[at + 1]) = (b'0' + part / 10, b'0' + part % 10);
        }
        text
    }
}

impl MicroTime {
    /// The wall clock. Decisions take the time as an argument instead.
    pub fn now() -> Self {
        if let Some(clock) = CLOCK.get() {
            return clock();
        }
        #[expect(clippy::disallowed_methods, reason = "the one place that reads the clock")]
        let elapsed = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(0) + elapsed
    }

    /// Makes [`now`](Self::now) ask `clock`, on this thread alone. It is for simulations.
    pub fn set_thread_clock(clock: fn() -> Self) {
        CLOCK.set(Some(clock));
    }

    /// `None` outside the years 0 to 9999.
    pub fn from_unix_micros(micros: i64) -> Option<Self> {
        MICROS.contains(&micros).then_some(Self(micros))
    }

    /// Microseconds since 1970.
    pub fn unix_micros(self) -> i64 {
        self.0
    }

    /// Whether it is the zero value.
    pub fn is_unset(self) -> bool {
        self == Self::default()
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: impl Into<Self>) -> Duration {
        Duration::from_micros(u64::try_from(self.0 - earlier.into().0).unwrap_or(0))
    }

    fn clamped(micros: i64) -> Self {
        Self(micros.clamp(*MICROS.start(), *MICROS.end()))
    }

    fn civil(self) -> DateTime {
        EPOCH.saturating_add(SignedDuration::from_micros(self.0))
    }
}

impl Default for Time {
    fn default() -> Self {
        Self(UNSET_SECONDS)
    }
}

impl Default for MicroTime {
    fn default() -> Self {
        Time::default().into()
    }
}

impl From<MicroTime> for Time {
    fn from(time: MicroTime) -> Self {
        Self(time.0.div_euclid(MILLION))
    }
}

impl From<Time> for MicroTime {
    fn from(time: Time) -> Self {
        Self(time.0 * MILLION)
    }
}

impl Add<Duration> for MicroTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::clamped(self.0.saturating_add(i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        (MicroTime::from(self) + duration).into()
    }
}

impl FromStr for MicroTime {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        // Kubernetes wants exactly six decimals. Any number will do here, since JavaScript and Java write three.
        parse(text).filter(|_| text.contains(['.', ','])).ok_or(TimeError("2030-01-31T12:00:00.000000Z, with decimals"))
    }
}

impl FromStr for Time {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        parse(text).map(Self::from).ok_or(TimeError("2030-01-31T12:00:00Z"))
    }
}

/// jiff's own parser takes much more than RFC 3339, and stops short of the last day of 9999, a common "never".
fn parse(text: &str) -> Option<MicroTime> {
    let fits = |text: &str, layout: &str| {
        let fits_one = |(byte, wanted): (u8, u8)| byte == wanted || (wanted == b'0' && byte.is_ascii_digit());
        text.len() == layout.len() && text.bytes().zip(layout.bytes()).all(fits_one)
    };
    let (local, rest) = text.split_at_checked(19).filter(|(local, _)| fits(local, "0000-00-00T00:00:00"))?;
    let (fraction, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
    let micros: i64 = match fraction.strip_prefix(['.', ',']) {
        None if fraction.is_empty() => 0,
        Some(digits) if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{digits:0<6.6}").parse().ok()?
        }
        _ => return None,
    };
    let ahead_minutes = match zone.split_at(1) {
        ("Z", "") => 0,
        (sign @ ("+" | "-"), offset) if fits(offset, "00:00") => {
            let (hours, minutes): (i64, i64) = (offset[..2].parse().ok()?, offset[3..].parse().ok()?);
            (hours <= 24 && minutes <= 60).then_some((hours * 60 + minutes) * if sign == "-" { -1 } else { 1 })?
        }
        _ => return None,
    };
    let part = |at: usize| local[at..at + 2].parse().ok();
    let local = DateTime::new(local[..4].parse().ok()?, part(5)?, part(8)?, part(11)?, part(14)?, part(17)?, 0).ok()?;
    MicroTime::from_unix_micros((local.duration_since(EPOCH).as_secs() - ahead_minutes * 60) * MILLION + micros)
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.0}Z", MicroTime::from(*self).civil())
    }
}

impl fmt::Display for MicroTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.6}Z", self.civil())
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Debug for MicroTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_any_zone_and_written_in_utc() {
        for (text, seconds, micros) in [
            ("2030-01-31T12:00:00Z", "2030-01-31T12:00:00Z", "2030-01-31T12:00:00.000000Z"),
            ("2030-01-01T00:30:00.25+01:00", "2029-12-31T23:30:00Z", "2029-12-31T23:30:00.250000Z"),
            ("1969-12-31T23:59:59.123456789-00:00", "1969-12-31T23:59:59Z", "1969-12-31T23:59:59.123456Z"),
            ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000000Z"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), seconds);
            assert_eq!(parse(text).unwrap().to_string(), micros);
            assert_eq!(text.parse::<MicroTime>().is_ok(), text.contains('.'));
        }
        assert!("0001-01-01T00:00:00Z".parse::<Time>().unwrap().is_unset());
    }

    #[test]
    fn other_text_is_refused() {
        let endings =
            ["", "z", ".Z", "+0100", "+25:00", "ZZ", "Z01:00", ".é1Z"].map(|end| format!("2030-01-31T12:00:00{end}"));
        let others = ["", "2030-01-31", "2030-02-30T12:00:00Z", "2030-01-31 12:00:00Z", "9999-12-31T23:59:59-01:00"];
        for text in endings.iter().map(String::as_str).chain(others) {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    #[test]
    fn arithmetic_stops_at_the_ends() {
        let time = Time::from_unix(100).unwrap();
        assert_eq!(time.plus_seconds(i64::MAX).to_string(), "9999-12-31T23:59:59Z");
        assert_eq!(time.plus_seconds(i64::MIN).to_string(), "0000-01-01T00:00:00Z");
        assert_eq!((time + Duration::from_secs(5)).since(time), Duration::from_secs(5));
        assert_eq!(time.since(time + Duration::MAX), Duration::ZERO);
    }

    #[test]
    fn any_time_survives_being_written_and_read() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let time = MicroTime(random.i64(MICROS));
            assert_eq!(time.to_string().parse(), Ok(time));
            assert_eq!(Time::from(time).to_string().parse(), Ok(Time::from(time)));
        }
    }
}
