//! Configurations, and what they make of claims.

use serde_json::{Value, json};

use super::*;
use crate::user::CREDENTIAL_ID;

const OWN: &str = "https://own.example";

/// A sound entry, with `changes` merged into it.
fn entry(changes: Value) -> Value {
    let mut entry = json!({
        "issuer": {"url": "https://issuer.example", "audiences": ["k"]},
        "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
    });
    setpoint_schema::patch::merge(&mut entry, changes.to_string().as_bytes()).unwrap();
    entry
}

/// The error is the fields at fault.
fn compile(written: Value, before: Option<&Compiled>) -> Result<Compiled, String> {
    let compiled = Compiled::new(serde_json::from_value(written).unwrap(), &Algorithm::ALL, &[OWN.into()], before);
    compiled.map_err(|causes| Vec::from_iter(causes.into_iter().map(|cause| cause.field)).join(" "))
}

fn mappings(mappings: Value) -> Value {
    json!({"claimMappings": mappings})
}

fn name_by(expression: &str) -> Value {
    json!({"claim": null, "prefix": null, "expression": expression})
}

#[test]
fn a_mistake_in_an_entry_is_blamed_on_its_field() {
    let issuer = |issuer| json!({"issuer": issuer});
    let rule = |rule| json!({"claimValidationRules": [rule]});
    let extra = |key, source| mappings(json!({"extra": [{"key": key, "valueExpression": source}]}));
    for (changes, field) in [
        (issuer(json!({"url": null})), "issuer.url"),
        (issuer(json!({"url": "http://a.example"})), "issuer.url"),
        (issuer(json!({"url": "https://me:pw@a.example"})), "issuer.url"),
        (issuer(json!({"url": "https://a.example/?b"})), "issuer.url"),
        (issuer(json!({"url": OWN})), "issuer.url"),
        (issuer(json!({"discoveryURL": "https://issuer.example/"})), "issuer.discoveryURL"),
        (issuer(json!({"discoveryURL": "nowhere"})), "issuer.discoveryURL"),
        (issuer(json!({"certificateAuthority": "text"})), "issuer.certificateAuthority"),
        (issuer(json!({"audiences": []})), "issuer.audiences"),
        (issuer(json!({"audiences": [""]})), "issuer.audiences[0]"),
        (issuer(json!({"audiences": ["a", "b"]})), "issuer.audienceMatchPolicy"),
        (issuer(json!({"audiences": ["a", "a"], "audienceMatchPolicy": "MatchAny"})), "issuer.audiences[1]"),
        (issuer(json!({"egressSelectorType": "cluster"})), "issuer.egressSelectorType"),
        (rule(json!({})), "claimValidationRules[0]"),
        (rule(json!({"claim": "a", "expression": "true"})), "claimValidationRules[0]"),
        (rule(json!({"claim": "a", "message": "m"})), "claimValidationRules[0].message"),
        (rule(json!({"expression": "true", "requiredValue": "v"})), "claimValidationRules[0].requiredValue"),
        (rule(json!({"expression": "claims.verified"})), "claimValidationRules[0].expression"),
        (json!({"claimValidationRules": [{"claim": "a"}, {"claim": "a"}]}), "claimValidationRules[1].claim"),
        (mappings(json!({"username": null})), "claimMappings.username"),
        (mappings(json!({"username": {"expression": "'a'"}})), "claimMappings.username"),
        (mappings(json!({"username": {"prefix": null}})), "claimMappings.username.prefix"),
        (mappings(json!({"username": name_by("claims.")})), "claimMappings.username.expression"),
        (mappings(json!({"username": name_by("claims.?email.value()")})), "claimMappings.username.expression"),
        (mappings(json!({"groups": {"expression": "[]", "prefix": ""}})), "claimMappings.groups.prefix"),
        (mappings(json!({"uid": {"claim": "a", "prefix": ""}})), "claimMappings.uid.prefix"),
        (extra("team", "''"), "claimMappings.extra[0].key"),
        (extra("a.b/Team", "''"), "claimMappings.extra[0].key"),
        (extra("authentication.kubernetes.io/credential-id", "''"), "claimMappings.extra[0].key"),
        (extra("notk8s.io/team", ""), "claimMappings.extra[0].valueExpression"),
        (json!({"userValidationRules": [{"expression": "claims.a == 1"}]}), "userValidationRules[0].expression"),
    ] {
        let blamed = compile(json!({"jwt": [entry(changes.clone())]}), None).err();
        assert_eq!(blamed, Some(format!("jwt[0].{field}")), "{changes}");
    }
}

#[test]
fn a_mistake_in_the_whole_is_blamed_on_its_field() {
    let before = compile(json!({}), None).unwrap();
    for (written, before, field) in [
        (json!({"jwt": vec![entry(json!({})); 2]}), None, "jwt[1].issuer.url"),
        (json!({"jwt": vec![entry(json!({})); 65]}), None, "jwt"),
        (json!({"anonymous": {"conditions": [{"path": "/livez"}]}}), None, "anonymous.conditions"),
        (json!({"anonymous": {"enabled": true}}), Some(&before), "anonymous"),
    ] {
        assert_eq!(compile(written, before).err().as_deref(), Some(field));
    }
}

/// The user as the API shows it, or why there is none.
fn map(changes: &Value, claims: Value) -> Result<Value, String> {
    let (written, mut mapping) = (serde_json::from_value(entry(changes.clone())).unwrap(), None);
    let findings = Findings::collect(|at| mapping = mapping::Mapping::compile(&written, at));
    assert_eq!(findings.causes, []);
    let user = mapping.unwrap().user(claims).map_err(|why| why.to_string())?;
    Ok(serde_json::from_slice(&setpoint_api::json::to_vec(&user.info())).unwrap())
}

#[test]
fn claims_become_a_user() {
    let by_claim = mappings(json!({"groups": {"claim": "g", "prefix": "p:"}, "uid": {"claim": "sub"}}));
    let by_expression = json!({
        "claimValidationRules": [
            {"expression": "claims.?email_verified.orValue(true) == true && claims.exp - claims.nbf <= 60"},
            {"claim": "hd", "requiredValue": "a.b"},
        ],
        "claimMappings": {
            "username": name_by("'x:' + claims.email"),
            "groups": {"expression": "claims.roles.split(',')"},
            "uid": {"expression": "string(claims.exp / 8.0)"},
            "extra": [{"key": "a.b/c", "valueExpression": "claims.c"}, {"key": "a.b/d", "valueExpression": "null"}],
        },
        "userValidationRules": [{"expression": "user.extra['a.b/c'] == ['e'] && user.groups.size() == 2"}],
    });
    for (changes, claims, user) in [
        (&by_claim, json!({"sub": "a", "g": "b"}), json!({"username": "a", "uid": "a", "groups": ["p:b"]})),
        (
            &by_claim,
            json!({"sub": "a", "g": ["b", "c"]}),
            json!({"username": "a", "uid": "a", "groups": ["p:b", "p:c"]}),
        ),
        (&by_claim, json!({"sub": "a", "g": null, "_claim_names": {"h": "s"}}), json!({"username": "a", "uid": "a"})),
        (&json!({}), json!({"sub": "a", "jti": "7"}), json!({"username": "a", "extra": {CREDENTIAL_ID: ["JTI=7"]}})),
        (
            &by_expression,
            json!({"email": "a@b", "hd": "a.b", "exp": 100, "nbf": 40, "roles": "r,,s", "c": ["", "e"]}),
            json!({"username": "x:a@b", "uid": "12.5", "groups": ["r", "s"], "extra": {"a.b/c": ["e"]}}),
        ),
    ] {
        assert_eq!(map(changes, claims), Ok(user));
    }
}

#[test]
fn claims_that_do_not_fit_are_refused_by_name() {
    let by_email = mappings(json!({"username": {"claim": "email", "prefix": "p:"}}));
    let groups = mappings(json!({"groups": {"claim": "g", "prefix": ""}}));
    let computed = mappings(json!({"username": name_by("claims.name"), "groups": {"expression": "claims.g"}}));
    let required = json!({"claimValidationRules": [{"claim": "hd"}]});
    let ruled = json!({
        "claimValidationRules": [{"expression": "claims.n < 2", "message": "too many"}],
        "userValidationRules": [{"expression": "!user.username.startsWith('system:')"}],
    });
    for (changes, claims, why) in [
        (&by_email, json!({}), r#""email" must be a string"#),
        (&by_email, json!({"email": ""}), "empty user name"),
        (&by_email, json!({"email": "a", "email_verified": false}), "email_verified"),
        (&by_email, json!({"email": "a", "email_verified": "true"}), "email_verified"),
        (&by_email, json!({"email": "a", "email_verified": null}), "email_verified"),
        (&groups, json!({"sub": "a", "g": ["b", 1]}), r#""g" must be"#),
        (&groups, json!({"sub": "a", "_claim_names": {"g": "source"}}), r#""g" is a distributed claim"#),
        (&computed, json!({"name": "", "g": []}), "empty user name"),
        (&computed, json!({"name": 1, "g": []}), "the user name must give a string"),
        (&computed, json!({"name": "a", "g": [1]}), "the groups must give"),
        (&computed, json!({"name": "a"}), "the groups failed"),
        (&required, json!({"sub": "a"}), r#""hd""#),
        (&required, json!({"sub": "a", "hd": "other"}), r#""hd""#),
        (&ruled, json!({"sub": "a", "n": 2}), "too many"),
        (&ruled, json!({"sub": "a"}), "a rule failed"),
        (&ruled, json!({"sub": "system:admin", "n": 1}), "startsWith"),
    ] {
        let outcome = map(changes, claims);
        assert!(outcome.as_ref().is_err_and(|refusal| refusal.contains(why)), "{why}: {outcome:?}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_address_is_accepted_or_blamed(url in "(https://)?[a-c0-9:@/?#%\\[\\]. é]{0,8}") {
        match compile(json!({"jwt": [entry(json!({"issuer": {"url": url}}))]}), None) {
            Ok(compiled) => assert!(url.starts_with("https://") && compiled.issuers[0].is_called(&url)),
            Err(blamed) => assert_eq!(blamed, "jwt[0].issuer.url"),
        }
    }
}
