//! Finds the metrics and labels that a query names. Whether it is well formed is for Prometheus to say.

const GROUPINGS: [&str; 6] = ["by", "without", "on", "ignoring", "group_left", "group_right"];
const OPERATORS: [&str; 5] = ["and", "or", "unless", "bool", "offset"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Names<'a> {
    /// Each a metric with its matchers.
    pub(crate) selectors: Vec<&'a str>,
    /// Those in matchers, and those that the query groups or joins by.
    pub(crate) labels: Vec<&'a str>,
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_:".contains(letter)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_in_name(letter)).filter(|word| !word.is_empty())
}

/// It takes no string outside of matchers, and none with a brace or a quote in it.
pub(crate) fn names(query: &str) -> Names<'_> {
    let (mut names, mut rest) = (Names::default(), query);
    while let Some(start) = rest.find(is_in_name) {
        let here = &rest[start..];
        let word = words(here).next().unwrap();
        rest = here[word.len()..].trim_start();
        if GROUPINGS.contains(&word) {
            let (list, after) = rest.split_once(')').unwrap();
            names.labels.extend(words(list));
            rest = after;
        } else if rest.starts_with('{') {
            let (matchers, after) = rest.split_once('}').unwrap();
            names.labels.extend(matchers.split('"').step_by(2).flat_map(words));
            names.selectors.push(&here[..here.len() - after.len()]);
            rest = after;
        } else {
            let is_number = word.starts_with(|letter: char| letter.is_ascii_digit());
            let is_call = rest.starts_with('(') || rest.starts_with("by ") || rest.starts_with("without ");
            if !is_number && !is_call && !OPERATORS.contains(&word) {
                names.selectors.push(word);
            }
        }
    }
    names
}

/// The labels in a legend's `{{name}}`, or in an annotation's `{{ $labels.name }}`.
pub(crate) fn labels_in_template(text: &str) -> impl Iterator<Item = &str> {
    let fields = text.split("{{").skip(1).map(|field| field.split_once("}}").unwrap().0.trim());
    fields.map(|field| field.trim_start_matches("$labels.")).filter(|field| !field.starts_with("$value"))
}

#[test]
fn metrics_and_labels_are_told_from_functions_numbers_and_values() {
    let query = r#"sum by (a, b) (rate(x_total{c="d", e!~"f|g"}[5m])) / 0.5 > 1 and on () y:z or vector(0)"#;
    let expected = Names { selectors: vec![r#"x_total{c="d", e!~"f|g"}"#, "y:z"], labels: vec!["a", "b", "c", "e"] };
    assert_eq!(names(query), expected);
    assert!(labels_in_template("{{a}} of {{ $labels.b }}: {{ $value | humanize }}").eq(["a", "b"]));
}
