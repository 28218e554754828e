//! `nodeSelector` and node affinity: a pod's choice of nodes by their labels and names.

use setpoint_api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use setpoint_api::{Operator, Requirement, Selector};

/// The nodes that a pod insists on, and those that it likes.
pub struct NodeChoice {
    /// All must hold.
    required: Vec<Condition>,
    preferred: Vec<(i64, Vec<Condition>)>,
}

/// A test of a node, with the words for it.
struct Condition {
    test: Test,
    text: String,
}

enum Test {
    Label(Requirement),
    Name {
        names: Vec<String>,
        listed: bool,
    },
    /// All the conditions of at least one term hold. With no terms, no node passes.
    AnyOf(Vec<Vec<Condition>>),
}

impl NodeChoice {
    /// Reads `nodeSelector` and the node affinity.
    pub fn of(spec: &PodSpec) -> Self {
        let labels = spec.node_selector.iter();
        let mut required: Vec<_> =
            labels.map(|(key, value)| Condition::label(key, Operator::Equals, vec![value.clone()])).collect();
        let Some(affinity) = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref()) else {
            return Self { required, preferred: Vec::new() };
        };
        if let Some(selector) = &affinity.required_during_scheduling_ignored_during_execution {
            required.extend(Self::within(selector).required);
        }
        let wishes = affinity.preferred_during_scheduling_ignored_during_execution.iter();
        let preferred = wishes.map(|wish| (wish.weight.max(0).into(), conditions(&wish.preference))).collect();
        Self { required, preferred }
    }

    /// Insists on the nodes that `selector` selects, as a volume does.
    pub fn within(selector: &NodeSelector) -> Self {
        let required = match selector.node_selector_terms() {
            // Taken apart, so that a report names the one requirement that a node misses.
            [only] => conditions(only),
            terms => vec![Condition::any_of(terms.iter().map(conditions).collect())],
        };
        Self { required, preferred: Vec::new() }
    }

    /// The first requirement that `node` misses, in words.
    pub fn unmet(&self, node: &Node) -> Option<&str> {
        self.required.iter().find(|condition| !condition.holds(node)).map(|condition| condition.text.as_str())
    }

    /// Each requirement, in words.
    pub fn requirements(&self) -> impl Iterator<Item = &str> {
        self.required.iter().map(|condition| condition.text.as_str())
    }

    /// The only nodes that it can accept, if it lists them by name, as a DaemonSet's pod does.
    pub fn names(&self) -> Option<&[String]> {
        self.required.iter().find_map(|condition| match &condition.test {
            Test::Name { names, listed: true } => Some(names.as_slice()),
            _ => None,
        })
    }

    /// The weights of the preferences that `node` meets, added up.
    pub fn preference(&self, node: &Node) -> i64 {
        self.preferred.iter().filter(|(_, term)| all_hold(term, node)).map(|(weight, _)| weight).sum()
    }
}

fn conditions(term: &NodeSelectorTerm) -> Vec<Condition> {
    let labels = term.match_expressions.iter().map(Condition::expression);
    let all: Vec<_> = labels.chain(term.match_fields.iter().map(Condition::field)).collect();
    if all.is_empty() { vec![Condition::never("an empty term selects no node".into())] } else { all }
}

impl Condition {
    fn label(key: &str, operator: Operator, values: Vec<String>) -> Self {
        match Requirement::new(key, operator, values) {
            Ok(requirement) => {
                Self { text: Selector::from_iter([requirement.clone()]).to_string(), test: Test::Label(requirement) }
            }
            Err(error) => Self::never(error.to_string()),
        }
    }

    fn expression(expression: &NodeSelectorRequirement) -> Self {
        let operator = match expression.operator.as_str() {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::GreaterThan,
            "Lt" => Operator::LessThan,
            other => return Self::never(format!("{other:?} is not an operator")),
        };
        Self::label(&expression.key, operator, expression.values.clone())
    }

    fn field(field: &NodeSelectorRequirement) -> Self {
        let NodeSelectorRequirement { key, operator, values } = field;
        if key != "metadata.name" || !matches!(operator.as_str(), "In" | "NotIn") {
            return Self::never(format!("nodes cannot be selected by {key} {operator}"));
        }
        let text = format!("{key} {} ({})", operator.to_lowercase(), values.join(","));
        Self { test: Test::Name { names: values.clone(), listed: operator == "In" }, text }
    }

    fn any_of(terms: Vec<Vec<Self>>) -> Self {
        let words = |term: &Vec<Self>| term.iter().map(|each| each.text.as_str()).collect::<Vec<_>>().join(",");
        Self { text: terms.iter().map(words).collect::<Vec<_>>().join(" or "), test: Test::AnyOf(terms) }
    }

    fn never(why: String) -> Self {
        Self { test: Test::AnyOf(Vec::new()), text: why }
    }

    fn holds(&self, node: &Node) -> bool {
        match &self.test {
            Test::Label(label) => label.accepts(node.metadata.labels.get(label.key()).map(String::as_str)),
            Test::Name { names, listed } => names.contains(&node.metadata.name) == *listed,
            Test::AnyOf(terms) => terms.iter().any(|term| all_hold(term, node)),
        }
    }
}

fn all_hold(term: &[Condition], node: &Node) -> bool {
    term.iter().all(|condition| condition.holds(node))
}
