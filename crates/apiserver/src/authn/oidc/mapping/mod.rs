//! From a token's claims to a user, and the rules that both must pass.

mod compile;

use serde_json::{Value as Json, json};
use setpoint_cel::{Bindings, Budget, EvalError, Program, Value};

use crate::User;
use crate::user::CREDENTIAL_ID;

pub(super) struct Mapping {
    required_claims: Vec<(String, String)>,
    claim_rules: Vec<Rule>,
    username: Part,
    groups: Option<Part>,
    uid: Option<Part>,
    extra: Vec<(String, Program)>,
    user_rules: Vec<Rule>,
}

/// Where a part of the user comes from.
enum Part {
    Claim { name: String, prefix: String },
    Expression(Program),
}

struct Rule {
    program: Program,
    message: String,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unmapped {
    #[error("its claim {0:?} must be {1}")]
    Claim(String, &'static str),
    #[error("the expression for {0} must give {1}")]
    Type(String, &'static str),
    #[error("the expression for {0} failed: {1}")]
    Expression(String, EvalError),
    #[error("it breaks a rule: {0}")]
    Rule(String),
    #[error("it gives an empty user name")]
    Nameless,
    #[error("its claim {0:?} is a distributed claim, and those are not supported")]
    Distributed(String),
}

const STRING: &str = "a string";
const STRINGS: &str = "a string or a list of strings";

impl Mapping {
    /// `claims` is an object.
    pub(super) fn user(&self, mut claims: Json) -> Result<User, Unmapped> {
        make_doubles(&mut claims);
        let mut reader = Reader { variable: "claims", value: &claims, budget: Budget::default() };
        if let Some((name, _)) = self.required_claims.iter().find(|(name, value)| claims[name] != *value) {
            return Err(Unmapped::Claim(name.clone(), "there, with the value that this server requires"));
        }
        reader.require(&self.claim_rules)?;
        let name = reader.username(&self.username)?;
        let groups = self.groups.as_ref().map(|part| reader.groups(part)).transpose()?;
        let uid = self.uid.as_ref().map(|part| reader.string(part, "the uid")).transpose()?;
        let mut user = User::exactly(name, groups.unwrap_or_default()).with_uid(uid.unwrap_or_default());
        if let Some(id) = claims["jti"].as_str().filter(|id| !id.is_empty()) {
            user = user.with_extra(CREDENTIAL_ID, [format!("JTI={id}")]);
        }
        for (key, program) in &self.extra {
            let values = reader.strings(program, key)?;
            if !values.is_empty() {
                user = user.with_extra(key, values);
            }
        }
        if !self.user_rules.is_empty() {
            let value =
                json!({"username": user.name(), "uid": user.uid(), "groups": user.groups(), "extra": user.extra()});
            Reader { variable: "user", value: &value, budget: reader.budget }.require(&self.user_rules)?;
        }
        Ok(user)
    }
}

/// Reads the claims or the user, which expressions know as `variable`.
struct Reader<'a> {
    variable: &'static str,
    value: &'a Json,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn evaluate(&mut self, program: &'a Program, what: &str) -> Result<Value<'a>, Unmapped> {
        let mut bindings = Bindings::default().with(self.variable, self.value.into());
        program.evaluate(&mut bindings, &mut self.budget).map_err(|cause| Unmapped::Expression(what.into(), cause))
    }

    fn require(&mut self, rules: &'a [Rule]) -> Result<(), Unmapped> {
        for rule in rules {
            if self.evaluate(&rule.program, "a rule")?.as_bool() != Some(true) {
                return Err(Unmapped::Rule(rule.message.clone()));
            }
        }
        Ok(())
    }

    fn username(&mut self, part: &'a Part) -> Result<String, Unmapped> {
        let username = self.string(part, "the user name")?;
        match part {
            Part::Claim { name, .. }
                if name == "email" && self.value.get("email_verified").is_some_and(|it| it != true) =>
            {
                Err(Unmapped::Claim("email_verified".into(), "true"))
            }
            Part::Claim { prefix, .. } if username == *prefix => Err(Unmapped::Nameless),
            _ if username.is_empty() => Err(Unmapped::Nameless),
            _ => Ok(username),
        }
    }

    fn string(&mut self, part: &'a Part, what: &str) -> Result<String, Unmapped> {
        match part {
            Part::Claim { name, prefix } => {
                let text = self.value[name].as_str().ok_or_else(|| Unmapped::Claim(name.clone(), STRING))?;
                Ok(format!("{prefix}{text}"))
            }
            Part::Expression(program) => {
                let value = self.evaluate(program, what)?;
                value.as_str().map(String::from).ok_or_else(|| Unmapped::Type(what.into(), STRING))
            }
        }
    }

    fn groups(&mut self, part: &'a Part) -> Result<Vec<String>, Unmapped> {
        let (name, prefix) = match part {
            Part::Claim { name, prefix } => (name, prefix),
            Part::Expression(program) => return self.strings(program, "the groups"),
        };
        let items = match self.value.get(name) {
            // To go on without the groups could slip past a rule that names one.
            None if self.value["_claim_names"].get(name).is_some() => return Err(Unmapped::Distributed(name.clone())),
            None | Some(Json::Null) => &[],
            Some(Json::Array(items)) => items.as_slice(),
            Some(only) => std::slice::from_ref(only),
        };
        let groups = items.iter().map(|item| Some(format!("{prefix}{}", item.as_str()?)));
        groups.collect::<Option<_>>().ok_or_else(|| Unmapped::Claim(name.clone(), STRINGS))
    }

    /// Null and empty strings count as absent.
    fn strings(&mut self, program: &'a Program, what: &str) -> Result<Vec<String>, Unmapped> {
        let items = match self.evaluate(program, what)? {
            Value::Null => Vec::new(),
            value => value.items().unwrap_or_else(|| vec![value]),
        };
        let texts = items.iter().map(Value::as_str).filter(|text| *text != Some("")).map(|text| text.map(String::from));
        texts.collect::<Option<_>>().ok_or_else(|| Unmapped::Type(what.into(), STRINGS))
    }
}

/// In Kubernetes every number in a claim is a `double`. The JSON parser has bounded the depth.
fn make_doubles(value: &mut Json) {
    match value {
        Json::Number(number) => *value = number.as_f64().into(),
        Json::Array(items) => items.iter_mut().for_each(make_doubles),
        Json::Object(fields) => fields.values_mut().for_each(make_doubles),
        _ => {}
    }
}
