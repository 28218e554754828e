//! The values of `format` that Kubernetes checks in strings. It ignores all others.

use std::fmt;
use std::net::IpAddr;

use setpoint_api::ip::{parse_cidr, parse_ip};
/// A format's name, and its test.
#[derive(Clone, Copy)]
pub(crate) struct Format(&'static (&'static str, Test));

type Test = fn(&str) -> bool;

static FORMATS: [(&str, Test); 24] = [
    ("bsonobjectid", |text| text.len() == 24 && is_hex(text)),
    ("byte", is_base64),
    ("cidr", |text| parse_cidr(text).is_some()),
    ("creditcard", is_card_number),
    ("date", is_date),
    ("date-time", is_date_time),
    ("duration", is_duration),
    ("email", is_email),
    ("hexcolor", |text| {
        Some(text.strip_prefix('#').unwrap_or(text)).is_some_and(|it| matches!(it.len(), 3 | 6) && is_hex(it))
    }),
    ("hostname", is_hostname),
    ("ipv4", |text| text.contains('.') && parse_ip(text).is_some()),
    ("ipv6", |text| text.contains(':') && text.parse::<IpAddr>().is_ok()),
    ("isbn", |text| is_isbn10(text) || is_isbn13(text)),
    ("isbn10", is_isbn10),
    ("isbn13", is_isbn13),
    ("mac", is_mac),
    ("password", |_| true),
    ("rgbcolor", is_rgb),
    ("ssn", is_ssn),
    ("uri", is_uri),
    ("uuid", |text| uuid_digits(text).is_some()),
    ("uuid3", |text| uuid_digits(text).is_some_and(|digits| digits[12] == b'3')),
    ("uuid4", |text| uuid_digits(text).is_some_and(|digits| digits[12] == b'4' && b"89abAB".contains(&digits[16]))),
    ("uuid5", |text| uuid_digits(text).is_some_and(|digits| digits[12] == b'5' && b"89abAB".contains(&digits[16]))),
];

impl Format {
    /// Dashes in the name do not count.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let letters = |name| str::bytes(name).filter(|byte| *byte != b'-');
        FORMATS.iter().find(|(known, _)| !name.is_empty() && letters(known).eq(letters(name))).map(Self)
    }

    pub(crate) fn allows(self, text: &str) -> bool {
        self.0.1(text)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.0)
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The value of exactly `width` decimal digits.
fn digits(text: &str, width: usize) -> Option<u32> {
    text.parse().ok().filter(|_| text.len() == width && !text.starts_with('+'))
}

fn is_base64(text: &str) -> bool {
    let data = text.strip_suffix("==").or_else(|| text.strip_suffix('=')).unwrap_or(text);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && data.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'))
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && format!("{text}T00:00:00Z").parse::<setpoint_api::Time>().is_ok()
}

fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let (Some(date), Some(time)) = (parts.next(), parts.next()) else { return false };
    let is_clock = |text: &str, limits: &[u32]| {
        text.split(':').count() == limits.len()
            && text.split(':').zip(limits).all(|(part, limit)| digits(part, 2).is_some_and(|value| value <= *limit))
    };
    let with_offset = || time.rsplit_once(['+', '-']).filter(|(_, offset)| is_clock(offset, &[99, 99]));
    let local = time.strip_suffix(['Z', 'z']).or_else(|| with_offset().map(|(local, _)| local));
    let Some((clock, fraction)) = local.and_then(|local| local.split_at_checked(8)) else { return false };
    let is_fraction = fraction.chars().count() > 1 && fraction.chars().skip(1).all(|letter| letter.is_ascii_digit());
    is_date(date) && is_clock(clock, &[23, 59, 59]) && (fraction.is_empty() || is_fraction)
}

/// Go's form, as in `1h30m`, or anything that holds a number and a unit, as in `3 days`.
fn is_duration(text: &str) -> bool {
    const SHORT: [&str; 11] = ["ns", "us", "µs", "ms", "s", "m", "h", "hr", "d", "w", "wk"];
    const STEMS: [&str; 8] = ["nano", "micro", "milli", "sec", "min", "hour", "day", "week"];
    let is_unit = |after: &str| {
        let word = after.trim_start().split(|letter: char| !letter.is_ascii_alphabetic() && letter != 'µ').next();
        let word = word.unwrap_or_default().to_ascii_lowercase();
        SHORT.contains(&word.as_str()) || STEMS.iter().any(|stem| word.starts_with(stem))
    };
    let mut after_numbers = text.split(|letter: char| letter.is_ascii_digit()).skip(1);
    matches!(text, "0" | "+0" | "-0") || after_numbers.any(|after| is_unit(after.strip_prefix('.').unwrap_or(after)))
}

/// `local@domain`, alone or as `Name <local@domain>`.
fn is_email(text: &str) -> bool {
    let is_atoms = |text: &str| {
        let is_plain =
            |letter: char| !letter.is_ascii() || (letter.is_ascii_graphic() && !"()<>[]:;@\\,\"".contains(letter));
        text.split('.').all(|atom| !atom.is_empty() && atom.chars().all(is_plain))
    };
    let text = text.trim_matches([' ', '\t']);
    let uncommented = text.strip_suffix(')').and_then(|rest| rest.split_once(" (")).map_or(text, |(before, _)| before);
    let bracketed = uncommented.strip_suffix('>').and_then(|rest| rest.rsplit_once('<'));
    let Some((local, domain)) = bracketed.map_or(uncommented, |(_, address)| address).rsplit_once('@') else {
        return false;
    };
    let is_quoted = local.len() > 2 && local.starts_with('"') && local.ends_with('"');
    let literal = domain.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    (is_quoted || is_atoms(local))
        && literal.map_or_else(|| is_atoms(domain), |address| address.parse::<IpAddr>().is_ok())
}

fn is_hostname(text: &str) -> bool {
    let is_plain = |letter: char| {
        letter.is_alphanumeric() || "$+<=>^`|~".contains(letter) || !(letter.is_ascii() || letter.is_whitespace())
    };
    let is_label = |label: &str| {
        (1..64).contains(&label.len())
            && label.split('-').all(|part| part.chars().all(is_plain))
            && !label.starts_with('-')
    };
    match text.rsplit_once('.') {
        // A lone label can have a dash only in second place.
        None => is_label(text) && text.chars().skip(2).all(is_plain),
        Some((labels, top)) => {
            text.len() <= 255
                && labels.split('.').all(|label| is_label(label) && !label.ends_with('-'))
                && (top.len() < 64 && top.chars().count() > 1 && top.chars().all(char::is_alphabetic))
        }
    }
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        matches!(text.split(separator).count() * width / 2, 6 | 8 | 20)
            && text.split(separator).all(|group| group.len() == width && is_hex(group))
    })
}

/// An absolute URI, or an absolute path.
fn is_uri(text: &str) -> bool {
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|letter: char| letter.is_ascii_alphabetic())
            && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    let is_escaped = |part: &str| part.split('%').skip(1).all(|after| after.get(..2).is_some_and(is_hex));
    let is_authority = |authority: &str| {
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
        let after_address =
            if host.starts_with('[') { host.rsplit_once(']').map(|(_, after)| after) } else { Some(host) };
        let port = after_address.map(|rest| rest.rsplit_once(':').map_or("", |(_, port)| port));
        !authority.contains([' ', '#', '\\', '^', '`', '{', '|', '}'])
            && port.is_some_and(|port| port.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let before_query = text.split('?').next().unwrap_or_default();
    let is_well_formed = match before_query.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
        Some((_, rest)) if !rest.starts_with('/') => true,
        Some((_, rest)) => {
            is_escaped(rest) && rest.strip_prefix("//").and_then(|it| it.split('/').next()).is_none_or(is_authority)
        }
        None => text == "*" || (text.starts_with('/') && is_escaped(before_query)),
    };
    is_well_formed && !text.bytes().any(|byte| byte.is_ascii_control())
}

/// Each dash may be left out.
fn uuid_digits(text: &str) -> Option<[u8; 32]> {
    let (mut rest, mut found) = (text, Vec::with_capacity(32));
    for width in [8, 4, 4, 4, 12] {
        let start = rest.strip_prefix('-').filter(|_| width != 8).unwrap_or(rest);
        let (group, after) = start.split_at_checked(width).filter(|(group, _)| is_hex(group))?;
        found.extend(group.bytes());
        rest = after;
    }
    found.try_into().ok().filter(|_| rest.is_empty())
}

fn isbn_digits(text: &str) -> impl Iterator<Item = Option<u32>> {
    let letters = text.chars().filter(|letter| *letter != '-' && !letter.is_ascii_whitespace());
    letters.enumerate().map(|(place, letter)| if (place, letter) == (9, 'X') { Some(10) } else { letter.to_digit(10) })
}

fn is_isbn10(text: &str) -> bool {
    let sum = || isbn_digits(text).zip(1..).map(|(digit, weight)| Some(digit? * weight)).sum::<Option<u32>>();
    isbn_digits(text).count() == 10 && sum().is_some_and(|sum| sum % 11 == 0)
}

fn is_isbn13(text: &str) -> bool {
    let sum = || {
        isbn_digits(text).zip([1, 3].iter().cycle()).map(|(digit, weight)| Some(digit? * weight)).sum::<Option<u32>>()
    };
    !text.contains('X') && isbn_digits(text).count() == 13 && sum().is_some_and(|sum| sum % 10 == 0)
}

/// A known issuer's prefix and length, and Luhn's check digit. Other characters may be mixed in.
fn is_card_number(text: &str) -> bool {
    let digits = Vec::from_iter(text.chars().filter_map(|letter| letter.to_digit(10)));
    let is_issued = matches!(
        (digits.as_slice(), digits.len()),
        ([4, ..], 13 | 16)
            | ([5, 1..=5, ..] | [6, 0, 1, 1, ..] | [6, 5, ..] | [3, 5, ..], 16)
            | ([3, 4 | 7, ..] | [2, 1, 3, 1, ..] | [1, 8, 0, 0, ..], 15)
            | ([3, 0, 0..=5, ..] | [3, 6 | 8, ..], 14)
    );
    let weighted = digits.iter().rev().zip([1, 2].iter().cycle()).map(|(digit, weight)| digit * weight);
    is_issued && weighted.map(|product| product / 10 + product % 10).sum::<u32>() % 10 == 0
}

fn is_ssn(text: &str) -> bool {
    text.len() == 11
        && text.split(['-', ' ']).map(|group| digits(group, group.len()).map(|_| group.len())).eq([3, 2, 4].map(Some))
}

fn is_rgb(text: &str) -> bool {
    let is_level = |part: &str| part.parse::<u8>().is_ok_and(|level| level.to_string() == part);
    let levels = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').map(|part| is_level(part.trim_ascii())).eq([true; 3]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A format, what it allows, and what it does not.
    const CASES: [(&str, &[&str], &[&str]); 18] = [
        ("bsonobjectid", &["507f1f77bcf86cd799439011"], &["507f1f77bcf86cd79943901"]),
        ("byte", &["YQ==", "YWI=", "a+/9"], &["", "YQ", "Y===", "a-_9"]),
        ("cidr", &["192.0.2.1/24", "::/0"], &["192.0.2.0"]),
        ("creditcard", &["4111 1111 1111 1111"], &["4111 1111 1111 1112", "1111 1111 1111 1117"]),
        ("date", &["2024-02-29"], &["2023-02-29", "2023-2-1"]),
        (
            "datetime",
            &["2021-01-01t23:59:59.5z", "2021-01-01T00:00:00-01:00"],
            &["2021-01-01T24:00:00Z", "2021-01-01T00:00:00"],
        ),
        ("duration", &["1h30m", "3 days", "0", "1.5s"], &["1", "3 years", "h"]),
        ("email", &["a.b@example.com", "A B <a@b>"], &["a", "a..b@c", "a b@c"]),
        ("hexcolor", &["#fff", "A0B1C2"], &["#ffff"]),
        ("hostname", &["localhost", "a-b.example.com"], &["-a.com", "a.b1", "a_b", ""]),
        ("ipv4", &["192.0.2.1"], &["1.2.3", "::1"]),
        ("ipv6", &["::1"], &["192.0.2.1"]),
        ("isbn", &["0321751043", "978-0321751041", "080442957X"], &["0321751044"]),
        ("mac", &["01:23:45:67:89:ab", "0123.4567.89ab"], &["01:23:45:67:89", "01:23-45:67:89:ab"]),
        ("rgbcolor", &["rgb(0, 10,255)"], &["rgb(0,0,256)", "rgb(01,0,0)", "rgb(0,0)"]),
        ("ssn", &["111-11 1111"], &["111111111"]),
        ("uri", &["https://a:1/b?%", "/a", "mailto:a"], &["a", "http://a b", "http://a:b", "/%zz", ""]),
        ("uuid4", &["025b0d7400a2-4048-bf57-227c5111bb34"], &["025b0d74-00a2-3048-bf57-227c5111bb34"]),
    ];

    #[test]
    fn each_format_tells_good_from_bad() {
        for (name, good, bad) in CASES {
            let format = Format::named(name).unwrap();
            good.iter().for_each(|text| assert!(format.allows(text), "{name} refuses {text:?}"));
            bad.iter().for_each(|text| assert!(!format.allows(text), "{name} allows {text:?}"));
        }
    }

    #[test]
    fn a_wide_letter_in_any_place_breaks_only_the_strict_formats() {
        for (name, good, _) in CASES {
            for (text, cut) in good.iter().flat_map(|text| (0..=text.len()).map(move |cut| (text, cut))) {
                let damaged = format!("{}€{}", &text[..cut], &text[cut..]);
                let is_loose = ["creditcard", "datetime", "duration", "email", "hostname", "uri"].contains(&name);
                assert!(!Format::named(name).unwrap().allows(&damaged) || is_loose, "{name} allows {damaged:?}");
            }
        }
    }
}
