//! A CronJob's schedule: cron's five fields, or one of its `@` shorthands.

use std::str::FromStr;
use std::time::Duration;

/// When to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule(pub(crate) Form);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    /// In each minute that the fields match: the minute, hour, day of the month, month, and day of the week.
    Calendar([Values; 5]),
    /// At a fixed interval, of whole seconds and at least one.
    Every(Duration),
}

/// What one field matches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Values {
    /// Bit N stands for the value N.
    bits: u64,
    /// Whether it was written `*`. If neither field for the day was, a day need match only one of them.
    pub(crate) is_any: bool,
}

impl Values {
    pub(crate) fn has(self, value: i8) -> bool {
        u32::try_from(value).ok().and_then(|value| self.bits.checked_shr(value)).is_some_and(|bits| bits & 1 == 1)
    }
}

/// Why a text is not a schedule.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScheduleError {
    #[error("must have 5 fields (minute, hour, day of the month, month, day of the week), but has {0}")]
    FieldCount(usize),
    #[error("the {field} must be from {first} to {last}, or a rising range or list of those")]
    Value { field: &'static str, first: u64, last: u64 },
    #[error("the step for the {0} must be a positive number")]
    Step(&'static str),
    #[error("the shorthands are @yearly, @annually, @monthly, @weekly, @daily, @midnight, @hourly and @every")]
    Shorthand,
    #[error("@every needs a length of time, such as 1h30m")]
    Interval,
    #[error("cannot name a time zone; use the field timeZone")]
    TimeZone,
}

struct Field {
    name: &'static str,
    first: u64,
    last: u64,
    /// What the values are called, from the first on.
    words: &'static [&'static str],
}

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const FIELDS: [Field; 5] = [
    Field { name: "minute", first: 0, last: 59, words: &[] },
    Field { name: "hour", first: 0, last: 23, words: &[] },
    Field { name: "day of the month", first: 1, last: 31, words: &[] },
    Field { name: "month", first: 1, last: 12, words: &MONTHS },
    Field { name: "day of the week", first: 0, last: 6, words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"] },
];

impl FromStr for Schedule {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.contains("TZ") => return Err(ScheduleError::TimeZone),
            _ if text.starts_with('@') => {
                let length = text.strip_prefix("@every ").ok_or(ScheduleError::Shorthand)?;
                return interval(length).map(|length| Self(Form::Every(length))).ok_or(ScheduleError::Interval);
            }
            _ => text,
        };
        let count = text.split_whitespace().count();
        if count != FIELDS.len() {
            return Err(ScheduleError::FieldCount(count));
        }
        let mut calendar = [Values::default(); 5];
        for ((list, field), values) in text.split_whitespace().zip(&FIELDS).zip(&mut calendar) {
            list.split(',').filter(|item| !item.is_empty()).try_for_each(|item| field.add(item, values))?;
        }
        Ok(Self(Form::Calendar(calendar)))
    }
}

impl Field {
    /// Adds one item of a list: `*`, `N` or `N-M`, perhaps with `/STEP`.
    fn add(&self, item: &str, values: &mut Values) -> Result<(), ScheduleError> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
        let (from, to) = range.split_once('-').map_or((range, None), |(from, to)| (from, Some(to)));
        let is_any = matches!(from, "*" | "?");
        let bounds = match (to, step) {
            _ if is_any => Some((self.first, self.last)),
            (Some(to), _) => self.value(from).zip(self.value(to)).filter(|(from, to)| from <= to),
            (None, Some(_)) => self.value(from).map(|from| (from, self.last)),
            (None, None) => self.value(from).map(|only| (only, only)),
        };
        let (from, to) = bounds.ok_or(ScheduleError::Value { field: self.name, first: self.first, last: self.last })?;
        let step = step.map_or(Some(1), |step| step.parse().ok().filter(|step| *step > 0));
        let step = step.ok_or(ScheduleError::Step(self.name))?;
        (from..=to).step_by(step).for_each(|value| values.bits |= 1 << value);
        values.is_any |= is_any && step == 1;
        Ok(())
    }

    fn value(&self, text: &str) -> Option<u64> {
        let named = self.words.iter().zip(self.first..).find(|(word, _)| word.eq_ignore_ascii_case(text));
        named.map(|(_, value)| value).or_else(|| text.parse().ok()).filter(|it| (self.first..=self.last).contains(it))
    }
}

/// Reads a length such as `1h30m` or `1.5h`.
fn interval(text: &str) -> Option<Duration> {
    const MAX_SECONDS: f64 = i64::MAX as f64 / 1e9;
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text.strip_prefix(['+', '-']).unwrap_or(text), 0.0);
    if rest != "0" {
        loop {
            let (number, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
            let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
            let unit = match unit {
                "h" => 3600.0,
                "m" => 60.0,
                "s" => 1.0,
                "ms" => 1e-3,
                "us" | "µs" | "μs" => 1e-6,
                "ns" => 1e-9,
                _ => return None,
            };
            seconds += number.parse::<f64>().ok()? * unit;
            rest = tail;
            if rest.is_empty() {
                break;
            }
        }
    }
    // In binary, 4.1 minutes come out a little short of 246 seconds.
    let whole = if text.starts_with('-') { 0 } else { (seconds + 1e-6) as u64 };
    (seconds <= MAX_SECONDS).then(|| Duration::from_secs(whole.max(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_that_mean_the_same_are_equal() {
        for (one, other) in [
            ("*/20 1-3 * * *", "0,20,40 1,2,3 ? * */1"),
            ("50/5 0 1 JAN-mar Mon-Fri/2", " 50,55  00 1 1,,2,3 1,3,5 "),
            ("@weekly", "0 0 * * sun"),
            ("@every 1.5h", "@every 1h30m0.2s"),
            ("@every 4.1m", "@every 246s"),
            ("@every -5m", "@every 1s"),
        ] {
            assert_eq!(one.parse::<Schedule>().unwrap(), other.parse().unwrap(), "{one}");
        }
        assert_ne!("0 0 * * 1".parse::<Schedule>().unwrap(), "0 0 1-31 * 1".parse().unwrap());
    }

    #[test]
    fn an_error_names_the_field() {
        for (text, start) in [
            ("* * * *", "must have 5 fields"),
            ("60 * * * *", "the minute must"),
            ("* 5-2 * * *", "the hour must"),
            ("* * 0 * *", "the day of the month must"),
            ("* * * */0 *", "the step for the month"),
            ("* * * * 7", "the day of the week must"),
            ("@reboot", "the shorthands"),
            ("@every 1d", "@every needs"),
            ("@every 9999999999h", "@every needs"),
            ("CRON_TZ=UTC * * * * *", "cannot name a time zone"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err().to_string();
            assert!(error.starts_with(start), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_list_matches_the_values_that_its_items_name(
            items in proptest::collection::vec((0..60_i8, 0..60_i8, 1..70_i8), 1..5),
        ) {
            let items = Vec::from_iter(items.into_iter().map(|(a, b, step)| (a.min(b), a.max(b), step)));
            let list = Vec::from_iter(items.iter().map(|(from, to, step)| format!("{from}-{to}/{step}"))).join(",");
            let Ok(Schedule(Form::Calendar([minutes, ..]))) = format!("{list} * * * *").parse() else { panic!() };
            for minute in -1..70 {
                let names = |&(from, to, step): &(i8, i8, i8)| {
                    (from..=to).contains(&minute) && (minute - from) % step == 0
                };
                prop_assert_eq!(minutes.has(minute), items.iter().any(names), "{} in {}", minute, list);
            }
        }

        #[test]
        fn an_interval_is_the_sum_of_its_parts(hours in 0..100_000_u64, hundredths in 0..10_000_u64) {
            let text = format!("{hours}h{}.{:02}m1s", hundredths / 100, hundredths % 100);
            prop_assert_eq!(interval(&text), Some(Duration::from_secs(hours * 3600 + hundredths * 6 / 10 + 1)));
        }

        #[test]
        fn whatever_is_accepted_stays_within_its_bounds(
            text in r"((\*|[0-9]|[0-9]{1,20}|[0-6]-[0-9])(/[0-9]{1,20})?,? ){5}|@every [-0-9.µhms]{0,12}",
        ) {
            match text.parse() {
                Ok(Schedule(Form::Calendar(calendar))) => for (values, field) in calendar.iter().zip(&FIELDS) {
                    prop_assert!(values.bits >> field.last <= 1);
                    prop_assert!(u64::from(values.bits.trailing_zeros()) >= field.first);
                },
                Ok(Schedule(Form::Every(length))) => prop_assert!(length.as_secs() > 0),
                Err(_) => {}
            }
        }
    }
}
