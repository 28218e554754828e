//! Just enough of the grammar of image references to choose a pull policy.

const MAX_PATH: usize = 255;

/// Whether `image` is a well-formed reference to the tag `latest`, by name or for want of any tag or digest.
pub(super) fn is_latest(image: &str) -> bool {
    let (rest, digest) = image.split_once('@').map_or((image, None), |(rest, digest)| (rest, Some(digest)));
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, None),
    };
    let means_latest = tag.map_or(digest.is_none(), |tag| tag == "latest");
    // Sixty-four hexadecimal digits are an image's ID, not its name.
    means_latest && is_name(name) && digest.is_none_or(is_digest) && !is_hex(image, 64)
}

fn is_name(name: &str) -> bool {
    let (path, implied) = match name.split_once('/') {
        Some((host, path)) if is_registry(host) => (path, ""),
        Some(_) => (name, ""),
        None => (name, "library/"),
    };
    implied.len() + path.len() <= MAX_PATH && path.split('/').all(is_path_component)
}

fn is_registry(host: &str) -> bool {
    let stands_out = host == "localhost" || host.contains(|c: char| c == '.' || c == ':' || c.is_ascii_uppercase());
    let is_port = |port: &str| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit());
    let host = host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |(host, _)| host);
    let is_label = |label: &str| {
        let allowed = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    stands_out
        && match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => !address.is_empty() && address.bytes().all(|b| b.is_ascii_hexdigit() || b == b':'),
            None => host.split('.').all(is_label),
        }
}

fn is_path_component(component: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |text: &str| matches!(text, "." | "_" | "__") || text.bytes().all(|byte| byte == b'-');
    component.starts_with(is_plain) && component.ends_with(is_plain) && component.split(is_plain).all(is_separator)
}

fn is_digest(digest: &str) -> bool {
    [("sha256:", 64), ("sha384:", 96), ("sha512:", 128)]
        .iter()
        .any(|(algorithm, length)| digest.strip_prefix(algorithm).is_some_and(|sum| is_hex(sum, *length)))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_reference_can_mean_latest() {
        let sum = "0123456789abcdef".repeat(4);
        let latest = ["app", "app:latest", "a/b__c--d.e", "Host/app", "host:5000/app", "[::1]:5000/app", "a_b.c/app"];
        for image in latest.into_iter().chain([&*format!("app:latest@sha256:{sum}")]) {
            assert!(is_latest(image), "{image}");
        }
        let pinned = format!("app@sha256:{sum}");
        let malformed = ["", "App", "a b", "-a", "/a", "a/", "a..b", "a___b", "é", "app:latest@sha256:0", "h:x/app"];
        for image in ["app:1", "host:5000", &pinned, &sum, &"x".repeat(248)].into_iter().chain(malformed) {
            assert!(!is_latest(image), "{image}");
        }
    }
}
