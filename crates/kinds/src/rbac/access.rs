//! What a rule allows.

use setpoint_api::rbac::v1::PolicyRule;

/// The work that [`uncovered`] may do, in comparisons of short strings and bytes of result. Checking all of the
/// default roles against each other takes less than a tenth of it.
const MAX_STEPS: usize = 20_000_000;
/// What one more rule in the result costs, besides its text.
const STEPS_PER_RULE: usize = 1000;

/// What a request wants to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access<'a> {
    /// Something to an API resource.
    Resource {
        /// Such as `list` or `escalate`.
        verb: &'a str,
        /// Empty for the core group.
        group: &'a str,
        /// The plural in the URL.
        resource: &'a str,
        /// Empty for the object itself.
        subresource: &'a str,
        /// Empty if the request names no object.
        name: &'a str,
    },
    /// Something at any other URL.
    Path {
        /// The HTTP method, in lower case.
        verb: &'a str,
        /// Such as `/healthz`.
        path: &'a str,
    },
}

/// Whether `rule` grants `access`. Allocates nothing.
pub fn allows(rule: &PolicyRule, access: &Access) -> bool {
    match *access {
        Access::Resource { verb, group, resource, subresource, name } => {
            has_word(rule.verbs(), verb)
                && has_word(&rule.api_groups, group)
                && has_resource(&rule.resources, resource, Some(subresource).filter(|name| !name.is_empty()))
                && has_name(&rule.resource_names, name)
        }
        Access::Path { verb, path } => has_word(rule.verbs(), verb) && has_path(&rule.non_resource_urls, path),
    }
}

fn has_word(granted: &[String], word: &str) -> bool {
    granted.iter().any(|entry| entry == "*" || entry == word)
}

fn has_resource(granted: &[String], resource: &str, subresource: Option<&str>) -> bool {
    granted.iter().any(|entry| match subresource {
        _ if entry == "*" => true,
        None => entry == resource,
        Some(subresource) => {
            let parent = entry.strip_suffix(subresource).and_then(|rest| rest.strip_suffix('/'));
            parent.is_some_and(|parent| parent == resource || parent == "*")
        }
    })
}

/// No names mean all of them, and `*` is a name like any other.
fn has_name(granted: &[String], name: &str) -> bool {
    granted.is_empty() || granted.iter().any(|entry| entry == name)
}

fn has_path(granted: &[String], path: &str) -> bool {
    granted.iter().any(|entry| entry == path || entry.ends_with('*') && path.starts_with(entry.trim_end_matches('*')))
}

/// What `wanted` grants beyond `held`: one rule for each resource, name or path that lacks a verb.
///
/// A rule's lists multiply, so the work is limited. Past the limit the remaining rules count as uncovered, whole:
/// the result may then say too much, but never too little.
pub fn uncovered(held: &[&PolicyRule], wanted: &[PolicyRule]) -> Vec<PolicyRule> {
    let mut search = Search { steps_left: MAX_STEPS, missing: Vec::new() };
    for rule in wanted {
        let found_before = search.missing.len();
        if search.compare(held, rule).is_none() {
            search.missing.truncate(found_before);
            search.missing.push(rule.clone());
        }
    }
    search.missing
}

/// Its methods give `None` once the steps are spent.
struct Search {
    steps_left: usize,
    missing: Vec<PolicyRule>,
}

impl Search {
    /// Narrows `held` down by one of `wanted`'s lists after another.
    fn compare(&mut self, held: &[&PolicyRule], wanted: &PolicyRule) -> Option<()> {
        for group in &wanted.api_groups {
            let held = self.narrow(held, |rule| &rule.api_groups, has_word, group)?;
            for resource in &wanted.resources {
                let held = self.narrow(&held, |rule| &rule.resources, has_resource_path, resource)?;
                let target = |name: Option<&String>| PolicyRule {
                    api_groups: vec![group.clone()],
                    resources: vec![resource.clone()],
                    resource_names: Vec::from_iter(name.cloned()),
                    ..PolicyRule::default()
                };
                if wanted.resource_names.is_empty() {
                    let held = self.narrow(&held, |rule| &rule.resource_names, |names, _| names.is_empty(), "")?;
                    self.compare_verbs(&held, wanted, || target(None))?;
                }
                for name in &wanted.resource_names {
                    let held = self.narrow(&held, |rule| &rule.resource_names, has_name, name)?;
                    self.compare_verbs(&held, wanted, || target(Some(name)))?;
                }
            }
        }
        for path in &wanted.non_resource_urls {
            let held = self.narrow(held, |rule| &rule.non_resource_urls, has_path, path)?;
            let target = || PolicyRule { non_resource_urls: vec![path.clone()], ..PolicyRule::default() };
            self.compare_verbs(&held, wanted, target)?;
        }
        Some(())
    }

    /// Notes the verbs that no rule in `held` has, as missing for `target`.
    fn compare_verbs(
        &mut self,
        held: &[&PolicyRule],
        wanted: &PolicyRule,
        target: impl FnOnce() -> PolicyRule,
    ) -> Option<()> {
        let mut verbs = Vec::new();
        for verb in wanted.verbs() {
            if self.narrow(held, PolicyRule::verbs, has_word, verb)?.is_empty() {
                verbs.push(verb.clone());
            }
        }
        if !verbs.is_empty() {
            let rule = PolicyRule { verbs: Some(verbs), ..target() };
            let lists =
                [rule.verbs(), &rule.api_groups, &rule.resources, &rule.resource_names, &rule.non_resource_urls];
            let bytes: usize = lists.into_iter().flatten().map(|text| size_of::<String>() + text.len()).sum();
            self.spend(STEPS_PER_RULE + bytes)?;
            self.missing.push(rule);
        }
        Some(())
    }

    /// The rules of `held` whose `list` `has` the `item`.
    fn narrow<'a>(
        &mut self,
        held: &[&'a PolicyRule],
        list: fn(&PolicyRule) -> &[String],
        has: fn(&[String], &str) -> bool,
        item: &str,
    ) -> Option<Vec<&'a PolicyRule>> {
        // The call itself costs about as much as this many comparisons.
        self.spend(10)?;
        let comparisons: usize = held.iter().map(|rule| 1 + list(rule).len()).sum();
        self.spend(comparisons.saturating_mul(1 + item.len() / 64))?;
        Some(held.iter().copied().filter(|rule| has(list(rule), item)).collect())
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.saturating_sub(steps);
        (self.steps_left > 0).then_some(())
    }
}

/// [`has_resource`] for a resource as a rule writes it, such as `pods/log`.
fn has_resource_path(granted: &[String], path: &str) -> bool {
    let (resource, subresource) = path.split_once('/').map_or((path, None), |(parent, child)| (parent, Some(child)));
    has_resource(granted, resource, subresource)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rbac::default_policy::{default_policy, parse_rule};

    fn rules(lines: &[&str]) -> Vec<PolicyRule> {
        lines.iter().map(|line| parse_rule(&Vec::from_iter(line.split(' '))).unwrap()).collect()
    }

    #[test]
    fn a_rule_allows_what_all_of_its_lists_match() {
        let of = |subresource, name| Access::Resource { verb: "get", group: "", resource: "pods", subresource, name };
        let at = |path| Access::Path { verb: "get", path };
        for (rule, access, expected) in [
            ("get core pods", of("", "a"), true),
            ("list core pods", of("", "a"), false),
            ("get apps pods", of("", "a"), false),
            ("get core pods", of("log", "a"), false),
            ("get core pods/log", of("log", "a"), true),
            ("get core pods/log", of("", "a"), false),
            ("get core */log", of("log", "a"), true),
            ("get core pods/*", of("log", "a"), false),
            ("* * *", of("log", "a"), true),
            ("get core pods a", of("", "a"), true),
            ("get core pods a", of("", ""), false),
            ("get core pods *", of("", "a"), false),
            ("* * *", at("/healthz"), false),
            ("* *", of("", "a"), false),
            ("get /healthz", at("/healthz/ping"), false),
            ("get /healthz/*", at("/healthz/ping"), true),
        ] {
            assert_eq!(allows(&rules(&[rule])[0], &access), expected, "{rule} {access:?}");
        }
    }

    #[test]
    fn what_is_wanted_beyond_the_held_rules_is_listed() {
        let cases: [(&[&str], &str, &[&str]); 9] = [
            (&["get core pods", "list core pods"], "get,list core pods", &[]),
            (&["get core pods"], "get,list core pods,nodes", &["list core pods", "get,list core nodes"]),
            (&["get,list core pods"], "* core pods", &["* core pods"]),
            (&["get core pods"], "get core pods a", &[]),
            (&["get core pods a"], "get core pods", &["get core pods"]),
            (&["get core pods a"], "get core pods a,b", &["get core pods b"]),
            (&["get * */scale"], "get apps deployments/scale,deployments", &["get apps deployments"]),
            (&["get /a/*"], "get /a/b*,/a*", &["get /a*"]),
            (&["* * *"], "get /a", &["get /a"]),
        ];
        for (held, wanted, expected) in cases {
            assert_eq!(uncovered(&Vec::from_iter(&rules(held)), &rules(&[wanted])), rules(expected), "{wanted}");
        }
    }

    #[test]
    fn a_rule_too_large_to_take_apart_counts_as_uncovered() {
        let list = Vec::from_iter((0..2000).map(|number| number.to_string())).join(",");
        let wanted = rules(&[&format!("{list} {list} {list} {list}")]);
        assert_eq!(uncovered(&[], &wanted), wanted);
    }

    #[test]
    fn real_policies_are_far_from_the_limit() {
        let all = Vec::from_iter(default_policy().cluster_roles.iter().flat_map(|role| role.rules().to_vec()));
        let (held, mut search) = (Vec::from_iter(&all), Search { steps_left: MAX_STEPS / 10, missing: Vec::new() });
        assert!(all.iter().all(|rule| search.compare(&held, rule).is_some()));
        assert_eq!(search.missing, []);
    }
}
