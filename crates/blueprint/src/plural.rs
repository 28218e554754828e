//! The plural of a kind. It is in URLs and RBAC rules, so it follows English as kro does.

const UNCOUNTED: [&str; 5] = ["equipment", "information", "fish", "sheep", "money"];
/// The first ending that fits is replaced.
const ENDINGS: [(&str, &str); 15] = [
    ("child", "children"),
    ("person", "people"),
    ("human", "humans"),
    ("man", "men"),
    ("index", "indices"),
    ("matrix", "matrices"),
    ("vertex", "vertices"),
    ("datum", "data"),
    ("data", "data"),
    ("criterion", "criteria"),
    ("quiz", "quizzes"),
    ("alias", "aliases"),
    ("sis", "ses"),
    ("ife", "ives"),
    ("lf", "lves"),
];

/// `singular` is in lower case.
pub(crate) fn of(singular: &str) -> String {
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| singular.ends_with(ending));
    let replace = |(ending, plural): &(&str, &str)| Some(format!("{}{plural}", singular.strip_suffix(ending)?));
    if let Some(irregular) = ENDINGS.iter().find_map(replace) {
        irregular
    } else if ends_in(&["ss", "status", "bus", "x", "ch", "sh", "tz"]) {
        format!("{singular}es")
    } else if ends_in(&["s"]) || UNCOUNTED.contains(&singular) {
        singular.to_owned()
    } else if let Some(stem) = singular.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'i', 'o', 'u'])) {
        format!("{stem}ies")
    } else {
        format!("{singular}s")
    }
}

#[test]
fn plurals_follow_english() {
    let cases = "webapp:webapps policy:policies gateway:gateways ingress:ingresses sandbox:sandboxes redis:redis \
                 searchindex:searchindices analysis:analyses eventbus:eventbuses settings:settings cache:caches";
    for (singular, plural) in cases.split(' ').filter_map(|case| case.split_once(':')) {
        assert_eq!(of(singular), plural);
    }
}
