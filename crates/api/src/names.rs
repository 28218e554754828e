//! The forms that names, labels and keys must have. Each check says, if it fails, what the form is.

/// What a name should have looked like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    /// It has more bytes than this.
    #[error("must be no more than {0} characters")]
    TooLong(usize),
    /// It breaks this rule.
    #[error("{0}")]
    Malformed(&'static str),
}

/// One of this module's checks.
pub type NameRule = fn(&str) -> Result<(), NameError>;

fn check(name: &str, longest: usize, well_formed: bool, rule: &'static str) -> Result<(), NameError> {
    match (name.len() <= longest, well_formed) {
        (true, true) => Ok(()),
        (false, _) => Err(NameError::TooLong(longest)),
        (_, false) => Err(NameError::Malformed(rule)),
    }
}

/// Whether `text` starts and ends with an `edge` character, and has only those and `inner` ones between.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_word(text: &str) -> bool {
    is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// One part of a host name (RFC 1123), as for a namespace or a container.
pub fn dns_label(name: &str) -> Result<(), NameError> {
    let rule = "must be lower-case letters, digits and '-', and start and end with a letter or digit";
    check(name, 63, is_dns_word(name), rule)
}

/// One part of a host name that starts with a letter (RFC 1035), as for a Service.
pub fn dns_1035_label(name: &str) -> Result<(), NameError> {
    let rule = "must be lower-case letters, digits and '-', start with a letter and end with a letter or digit";
    check(name, 63, is_dns_word(name) && name.starts_with(char::is_alphabetic), rule)
}

/// A whole host name (RFC 1123), as for most objects.
pub fn dns_subdomain(name: &str) -> Result<(), NameError> {
    let rule =
        "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end and around each '.'";
    check(name, 253, name.split('.').all(is_dns_word), rule)
}

/// The key of a label, annotation, taint or finalizer: a name with an optional `domain/` before it.
pub fn qualified_name(key: &str) -> Result<(), NameError> {
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    if domain.is_some_and(|domain| dns_subdomain(domain).is_err()) {
        return Err(NameError::Malformed("the part before '/' must be a lower-case domain such as example.com"));
    }
    let rule = "must be letters, digits, '-', '_' and '.', start and end with a letter or digit, \
                and have nothing before that but a domain and '/'";
    check(name, 63, is_label_word(name), rule)
}

/// The value of a label, which may be empty.
pub fn label_value(value: &str) -> Result<(), NameError> {
    let rule = "must be empty, or letters, digits, '-', '_' and '.' that start and end with a letter or digit";
    check(value, 63, value.is_empty() || is_label_word(value), rule)
}

/// Anything that can stand as one segment of a URL's path, as for RBAC objects.
pub fn path_segment(name: &str) -> Result<(), NameError> {
    let well_formed = !matches!(name, "." | "..") && !name.contains(['/', '%']);
    check(name, usize::MAX, well_formed, "must not be '.' or '..', or contain '/' or '%'")
}

/// A key of a ConfigMap or Secret, which becomes a file's name.
pub fn config_key(key: &str) -> Result<(), NameError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let well_formed = !key.is_empty() && key.bytes().all(allowed) && key != "." && !key.starts_with("..");
    check(key, 253, well_formed, "must be letters, digits, '-', '_' and '.', and neither be '.' nor start with '..'")
}

/// The name of a container's port (an IANA service name).
pub fn port_name(name: &str) -> Result<(), NameError> {
    let well_formed = is_dns_word(name) && name.contains(char::is_alphabetic) && !name.contains("--");
    check(name, 15, well_formed, "must be lower-case letters, digits and single inner '-', with at least one letter")
}

/// The characters of generated names and hashes. Without vowels and their look-alikes they spell no words.
pub const SAFE_ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";

/// `prefix`, cut short if need be, and five random characters: a name of at most 63 bytes.
pub fn generate(prefix: &str) -> String {
    let random = std::iter::repeat_with(|| char::from(SAFE_ALPHABET[fastrand::usize(..SAFE_ALPHABET.len())]));
    prefix[..prefix.floor_char_boundary(58)].chars().chain(random.take(5)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_accepts_and_refuses() {
        let cases: [(NameRule, &[&str], &[&str]); 8] = [
            (dns_label, &["a", "1-a"], &["", "A", "a.b", "-a", "a-", "é"]),
            (dns_1035_label, &["a1"], &["1a", ""]),
            (dns_subdomain, &["a.b-c.1"], &["", "a..b", "a.-b", ".a", "a_b"]),
            (qualified_name, &["A_b.c", "example.com/A"], &["", "/a", "a/", "a/b/c", "Example.com/a", "_a"]),
            (label_value, &["", "A_b.c"], &["a b", "a/b", "-"]),
            (path_segment, &["system:node", "a b", "..."], &[".", "..", "a/b", "a%"]),
            (config_key, &[".env", "A_b-1"], &["", ".", "..a", "a/b"]),
            (port_name, &["http", "8-a"], &["", "80", "a--b", "-a", "abcdefghijklmnop"]),
        ];
        for (rule, good, bad) in cases {
            good.iter().for_each(|name| assert_eq!(rule(name), Ok(()), "{name}"));
            bad.iter().for_each(|name| assert!(rule(name).is_err(), "{name}"));
        }
        assert_eq!(dns_label(&"a".repeat(63)), Ok(()));
        assert_eq!(dns_label(&"a".repeat(64)), Err(NameError::TooLong(63)));
    }

    #[test]
    fn a_generated_name_fits_in_a_label() {
        assert!(generate("web-").starts_with("web-") && generate("web-").len() == 9);
        assert_eq!(generate(&"a".repeat(200)).len(), 63);
        assert!(generate(&format!("a{}", "é".repeat(200))).len() <= 63);
    }
}
