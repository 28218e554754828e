//! Names and selectors that nearly match.

use setpoint_api::Map;

/// Whether `labels` meet every demand of `selector`.
pub fn selects(selector: &Map<String>, labels: &Map<String>) -> bool {
    selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// Whether one could be a slip of the finger for the other.
pub fn is_slip(one: &str, other: &str) -> bool {
    let edits = strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase());
    one != other && edits <= (one.len().min(other.len()) / 3).min(2)
}

/// A demand of a selector, and the label that is there in its place.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Miss {
    /// False for a slip, which comes first.
    pub is_different: bool,
    /// As `key=value`.
    pub wanted: String,
    /// Likewise, or words for its absence.
    pub found: String,
}

/// The nearest of those `candidates` that meet all demands but one.
pub fn miss<'a>(selector: &Map<String>, candidates: impl IntoIterator<Item = &'a Map<String>>) -> Option<Miss> {
    let of_one = |labels: &Map<String>| {
        let mut unmet = selector.iter().filter(|(key, value)| labels.get(key) != Some(value));
        let (key, value) = unmet.next().filter(|_| unmet.next().is_none())?;
        let slipped_key = || labels.iter().find(|(its, held)| *held == value && is_slip(its, key));
        let Some((its, held)) = labels.get_key_value(key).or_else(slipped_key) else {
            let (wanted, found) = (format!("{key}={value}"), format!("no label {key}"));
            return (selector.len() > 1).then_some(Miss { is_different: true, wanted, found });
        };
        let is_different = its == key && !is_slip(held, value);
        // With a single demand, any other value would do.
        (!is_different || selector.len() > 1).then(|| Miss {
            is_different,
            wanted: format!("{key}={value}"),
            found: format!("{its}={held}"),
        })
    };
    candidates.into_iter().filter_map(of_one).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_a_slip_in_one_label_or_all_labels_but_one() {
        let labels = |text: &str| {
            Map::from_iter(text.split(',').filter_map(|it| it.split_once('=')).map(|(key, it)| (key.into(), it.into())))
        };
        for (selector, held, found) in [
            ("app=chekout", "app=checkout", Some("app=checkout")),
            ("app=wbe", "app=web", Some("app=web")),
            ("App=web", "app=web", Some("app=web")),
            ("app=web,track=canary", "app=web,track=stable", Some("track=stable")),
            ("app=web,tier=front", "app=web", Some("no label tier")),
            ("app=db", "app=ui", None),
            ("app=web", "app=web", None),
            ("app=wbe,track=stabel", "app=web,track=stable", None),
        ] {
            assert_eq!(miss(&labels(selector), [&labels(held)]).map(|it| it.found).as_deref(), found, "{selector}");
        }
    }
}
