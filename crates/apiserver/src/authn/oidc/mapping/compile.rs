//! Checking and compiling an issuer's rules and mappings. Each step gives `None` if it has reported a problem.

use setpoint_api::names;
use setpoint_cel::{CompileError, Environment, Form, ListKind, Program, Shape, Type};
use setpoint_kinds::Problems;

use super::{Mapping, Part, Rule};
use crate::authn::oidc::file::{ClaimOrExpression, ClaimRule, Entry, Extra, UserRule, distinct_if_set};

const RESERVED_DOMAINS: [&str; 2] = [".k8s.io", ".kubernetes.io"];

impl Mapping {
    /// What it gives must not be used if a problem has been reported.
    pub(in crate::authn::oidc) fn compile(entry: &Entry, at: &Problems) -> Option<Self> {
        let (rules, mappings) = (&entry.claim_validation_rules, &entry.claim_mappings);
        let claim_rules = claim_rules(rules, &at.at("claimValidationRules"));
        let user_rules = user_rules(&entry.user_validation_rules, &at.at("userValidationRules"));
        let at = at.at("claimMappings");
        if mappings.username.claim.is_empty() && mappings.username.expression.is_empty() {
            at.at("username").required("give a claim or an expression");
        }
        if mappings.uid.prefix.is_some() {
            at.at("uid.prefix").forbidden("a uid has no prefix");
        }
        let username = prefixed_part(&mappings.username, &at.at("username"));
        let groups = prefixed_part(&mappings.groups, &at.at("groups"));
        let (uid, extra) = (part(&mappings.uid, &at.at("uid")), extra(&mappings.extra, &at.at("extra")));
        let by_claim = rules.iter().filter(|rule| !rule.claim.is_empty());
        let required_claims = by_claim.map(|rule| (rule.claim.clone(), rule.required_value.clone())).collect();
        let mapping = Self { required_claims, claim_rules, username: username?, groups, uid, extra, user_rules };
        if mapping.trusts_any_email() {
            let why =
                "it reads claims.email, so it, a claim validation rule or an extra must read claims.email_verified";
            at.at("username.expression").invalid(&mappings.username.expression, why);
        }
        Some(mapping)
    }

    /// Many issuers let people enter an address that is not theirs.
    fn trusts_any_email(&self) -> bool {
        let Part::Expression(username) = &self.username else { return false };
        let others = self.claim_rules.iter().map(|rule| &rule.program).chain(self.extra.iter().map(|(_, it)| it));
        username.reads("claims.email") && !others.chain([username]).any(|it| it.reads("claims.email_verified"))
    }
}

fn over_claims() -> Environment {
    Environment::default().stored().with("claims", &Shape::new(Form::Map(Shape::new(Form::Dyn))))
}

fn over_user() -> Environment {
    let string = Shape::new(Form::String);
    let strings = Shape::new(Form::List(string.clone(), ListKind::Atomic));
    let extra = Shape::new(Form::Map(strings.clone()));
    let user = Shape::object([("username", string.clone()), ("uid", string), ("groups", strings), ("extra", extra)]);
    Environment::default().stored().with("user", &user)
}

fn compiled(
    source: &str,
    at: &Problems,
    compile: impl FnOnce(&str) -> Result<Program, CompileError>,
) -> Option<Program> {
    at.present(source).then(|| compile(source))?.map_err(|cause| at.invalid(source, cause)).ok()
}

fn rule(environment: &Environment, source: &str, message: &str, at: &Problems) -> Option<Rule> {
    let program = compiled(source, &at.at("expression"), |source| environment.compile_as(source, &Type::Bool))?;
    Some(Rule { program, message: if message.is_empty() { source } else { message }.into() })
}

fn claim_rules(written: &[ClaimRule], list: &Problems) -> Vec<Rule> {
    distinct_if_set(written.iter().map(|rule| &rule.claim), "claim", list);
    distinct_if_set(written.iter().map(|rule| &rule.expression), "expression", list);
    let mut rules = Vec::new();
    for (ClaimRule { claim, required_value, expression, message }, at) in list.each(written) {
        match (claim.as_str(), expression.as_str()) {
            ("", "") => at.required("give a claim or an expression"),
            (_, "") if message.is_empty() => {}
            (_, "") => at.at("message").forbidden("it goes with an expression, not with a claim"),
            ("", _) if required_value.is_empty() => rules.extend(rule(&over_claims(), expression, message, &at)),
            ("", _) => at.at("requiredValue").forbidden("it goes with a claim, not with an expression"),
            _ => at.forbidden("give a claim or an expression, not both"),
        }
    }
    rules
}

fn user_rules(written: &[UserRule], list: &Problems) -> Vec<Rule> {
    distinct_if_set(written.iter().map(|rule| &rule.expression), "expression", list);
    list.each(written).filter_map(|(it, at)| rule(&over_user(), &it.expression, &it.message, &at)).collect()
}

fn prefixed_part(written: &ClaimOrExpression, at: &Problems) -> Option<Part> {
    match (written.claim.is_empty(), written.expression.is_empty(), &written.prefix) {
        (false, true, None) => at.at("prefix").required(r#"a claim needs one, which may be """#),
        (true, false, Some(_)) => at.at("prefix").forbidden("it goes with a claim, not with an expression"),
        _ => {}
    }
    part(written, at)
}

/// Also `None` if nothing is written.
fn part(written: &ClaimOrExpression, at: &Problems) -> Option<Part> {
    match (written.claim.as_str(), written.expression.as_str()) {
        ("", "") => None,
        (name, "") => Some(Part::Claim { name: name.into(), prefix: written.prefix.clone().unwrap_or_default() }),
        ("", source) => compiled(source, &at.at("expression"), |it| over_claims().compile(it)).map(Part::Expression),
        _ => {
            at.forbidden("give a claim or an expression, not both");
            None
        }
    }
}

fn extra(written: &[Extra], list: &Problems) -> Vec<(String, Program)> {
    distinct_if_set(written.iter().map(|extra| &extra.key), "key", list);
    let one = |(extra, at): (&Extra, Problems)| {
        if let Err(why) = extra_key(&extra.key) {
            at.at("key").invalid(&extra.key, why);
        }
        let program = compiled(&extra.value_expression, &at.at("valueExpression"), |it| over_claims().compile(it));
        Some((extra.key.clone(), program?))
    };
    list.each(written).filter_map(one).collect()
}

fn extra_key(key: &str) -> Result<(), &'static str> {
    let in_path =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    let (domain, path) = key.split_once('/').unwrap_or_default();
    if names::dns_subdomain(domain).is_err() || path.is_empty() || !path.bytes().all(in_path) {
        return Err("must be a domain and a path in lower case, such as example.com/team");
    }
    if RESERVED_DOMAINS.iter().any(|reserved| format!(".{domain}").ends_with(reserved)) {
        return Err("k8s.io, kubernetes.io and their subdomains are reserved");
    }
    Ok(())
}
