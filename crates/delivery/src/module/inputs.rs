//! All that a Job is given, as the data of one Secret that never changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::names::{Names, digest};
use super::spec::{SecretKey, Spec};
use super::status::Edition;
use crate::secret::{Data, SecretValues};

pub(super) const ARCHIVE: &str = "module.tar.gz";
/// Before the name of each variable of the environment.
pub(super) const ENVIRONMENT: &str = "env.";
/// What a Secret can hold.
pub(super) const LARGEST: usize = 1 << 20;
/// Linux starts no program with a variable of 128 KiB.
const LONGEST_IN_ENVIRONMENT: usize = 100 << 10;
const LONGEST_NAME: usize = 200;
/// To hide shorter words would garble all output.
const SHORTEST_HIDDEN: usize = 4;
/// These would move the state, change what is applied, or pass a variable that is not marked as sensitive.
const RESERVED: [&str; 7] =
    ["KUBE_", "KUBERNETES_", "TF_CLI_ARGS", "TF_DATA_DIR", "TF_ENCRYPTION", "TF_VAR_", "TF_WORKSPACE"];

/// A module at one commit.
#[derive(Clone)]
pub(super) struct Packed {
    pub(super) commit: String,
    pub(super) archive: Arc<[u8]>,
}

pub(super) struct Inputs {
    pub(super) edition: Edition,
    archive: Arc<[u8]>,
    rest: Data,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum InputError {
    #[error("there is no Secret {0}")]
    NoSecret(String),
    #[error("the Secret {0} has no key {1}")]
    NoKey(String, String),
    #[error("the key {1} of the Secret {0} is not text")]
    NotText(String, String),
    #[error("the key {1} of the Secret {0} cannot be in tofu's environment: {2}")]
    Environment(String, String, &'static str),
    #[error("the packed module, its variables and its environment take {0} KiB, and the limit is 1024")]
    TooLarge(usize),
}

impl Inputs {
    /// `secrets` are by name.
    pub(super) fn new(
        names: &Names,
        spec: &Spec,
        module: &Packed,
        secrets: &BTreeMap<String, SecretValues>,
    ) -> Result<Self, InputError> {
        let secret = |name: &String| secrets.get(name).ok_or_else(|| InputError::NoSecret(name.clone()));
        let (mut variables, mut sensitive) = (BTreeMap::from_iter(spec.variables.clone()), Map::new());
        let (mut hidden, mut salt) = (Vec::new(), names.uid.clone());
        for variable in &spec.variables_from {
            let SecretKey { name, key } = &variable.secret_key_ref;
            let SecretValues { uid, data } = secret(name)?;
            let value = text(name, key, data.get(key).ok_or_else(|| InputError::NoKey(name.clone(), key.clone()))?)?;
            variables.insert(variable.name.clone(), value.into());
            sensitive.insert(variable.name.clone(), json!({"sensitive": true}));
            hidden.push(value);
            salt.push_str(uid);
        }
        let mut rest = Data::from([
            ("variables.json".into(), json!(variables).to_string().into()),
            ("settings.json".into(), settings(names, sensitive).to_string().into()),
        ]);
        // A plan's text seldom says which account it is for.
        let identity = spec.env_from.iter().map(|it| &it.secret_ref.name).chain([&spec.service_account_name]);
        let asked = [&salt, &module.commit, &spec.source.path, &spec.image].into_iter().chain(identity);
        let intent = digest(asked.map(String::as_bytes).chain(rest.values().map(Vec::as_slice)));
        for name in spec.env_from.iter().map(|it| &it.secret_ref.name) {
            let SecretValues { uid, data } = secret(name)?;
            for (key, value) in data {
                if let Some(fault) = environment_fault(key, value) {
                    return Err(InputError::Environment(name.clone(), key.clone(), fault));
                }
                hidden.push(text(name, key, value)?);
                rest.insert(format!("{ENVIRONMENT}{key}"), value.clone());
            }
            salt.push_str(uid);
        }
        rest.insert("hidden".into(), words_of(&hidden).into());
        let size = module.archive.len() + rest.values().map(Vec::len).sum::<usize>();
        if size > LARGEST {
            return Err(InputError::TooLarge(size.div_ceil(1024)));
        }
        let entries = rest.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        let all = digest([intent.as_bytes(), salt.as_bytes(), &module.archive].into_iter().chain(entries));
        let edition = Edition { commit: module.commit.clone(), intent, secret: format!("{}-{all}", names.stem()) };
        Ok(Self { edition, archive: Arc::clone(&module.archive), rest })
    }

    pub(super) fn data(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.rest.iter().map(|(key, value)| (key.as_str(), value.as_slice())).chain([(ARCHIVE, &*self.archive)])
    }
}

/// An override file. Its back end replaces the module's, and tofu then guards what comes from Secrets as sensitive.
fn settings(names: &Names, sensitive: Map<String, Value>) -> Value {
    let backend = json!({"in_cluster_config": true, "namespace": names.key.namespace(), "secret_suffix": names.stem()});
    let mut settings = json!({"terraform": {"backend": {"kubernetes": backend}}});
    if !sensitive.is_empty() {
        settings["variable"] = sensitive.into();
    }
    settings
}

fn text<'a>(secret: &str, key: &str, value: &'a [u8]) -> Result<&'a str, InputError> {
    str::from_utf8(value).map_err(|_| InputError::NotText(secret.into(), key.into()))
}

fn environment_fault(name: &str, value: &[u8]) -> Option<&'static str> {
    let is_name = name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && name.len() <= LONGEST_NAME;
    match () {
        () if !is_name => Some("a name has up to 200 letters, digits and underscores, and no digit first"),
        () if RESERVED.iter().any(|start| name.starts_with(start)) => Some("the name is reserved"),
        () if value.contains(&0) => Some("it has a zero byte"),
        () if value.len() > LONGEST_IN_ENVIRONMENT => Some("it is over 100 KiB"),
        () => None,
    }
}

/// One on each line, the longest first. They are words because tofu breaks lines at spaces, and escapes quotes.
fn words_of(values: &[&str]) -> String {
    let words = values.iter().flat_map(|value| value.split(|it: char| it.is_whitespace() || "\"\\\0".contains(it)));
    let mut words = Vec::from_iter(BTreeSet::from_iter(words.filter(|word| word.len() >= SHORTEST_HIDDEN)));
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    words.into_iter().flat_map(|word| [word, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the variable `password` from one Secret, and the environment from another.
    fn inputs(password: &[u8], (name, value): (&str, &[u8])) -> Result<Inputs, InputError> {
        let spec = Spec::example(json!({
            "variables": {"password": "plain", "size": [1, null]},
            "variablesFrom": [{"name": "password", "secretKeyRef": {"name": "login", "key": "word"}}],
            "envFrom": [{"secretRef": {"name": "cloud"}}],
        }));
        let secret = |name: &str, key: &str, value: &[u8]| {
            (name.to_owned(), SecretValues { uid: name.into(), data: [(key.into(), value.into())].into() })
        };
        let secrets = [secret("login", "word", password), secret("cloud", name, value)].into();
        Inputs::new(&Names::example(), &spec, &Packed { commit: "c1".into(), archive: [0; 9].into() }, &secrets)
    }

    #[test]
    fn what_comes_from_secrets_wins_and_is_sensitive() {
        let inputs = inputs(b"a ${long} \"one\"", ("TOKEN", b"longer-one\n")).unwrap();
        let file = |name: &str| serde_json::from_slice::<Value>(&inputs.rest[name]).unwrap();
        assert_eq!(file("variables.json"), json!({"password": "a ${long} \"one\"", "size": [1, null]}));
        assert_eq!(file("settings.json")["variable"], json!({"password": {"sensitive": true}}));
        assert_eq!(inputs.rest["hidden"], b"longer-one\n${long}\n");
        assert_eq!(inputs.rest["env.TOKEN"], b"longer-one\n");
    }

    #[test]
    fn new_credentials_are_no_new_intent_but_a_new_variable_is() {
        let [first, rotated, changed] = [(b"a", b"1"), (b"a", b"2"), (b"b", b"1")]
            .map(|(password, token)| inputs(password, ("TOKEN", token)).unwrap().edition);
        assert!(first.intent == rotated.intent && first.secret != rotated.secret);
        assert!(first.intent != changed.intent && first.secret != changed.secret);
    }

    #[test]
    fn another_account_is_a_new_intent() {
        let secrets =
            ["dev", "prd"].map(|it| (it.to_owned(), SecretValues { uid: it.into(), data: Data::new() })).into();
        let intents = [("tofu", "dev"), ("tofu", "prd"), ("root", "dev")].map(|(account, secret)| {
            let spec =
                Spec::example(json!({"serviceAccountName": account, "envFrom": [{"secretRef": {"name": secret}}]}));
            let module = Packed { commit: "c1".into(), archive: [].into() };
            Inputs::new(&Names::example(), &spec, &module, &secrets).unwrap().edition.intent
        });
        assert_eq!(BTreeSet::from(intents).len(), 3);
    }

    #[test]
    fn what_a_job_cannot_take_is_refused_without_its_value() {
        let large = vec![b'x'; 600 << 10];
        for (password, variable, words) in [
            (&b"\xff"[..], ("A", &b""[..]), "the key word of the Secret login is not text"),
            (b"", ("ca.crt", b""), "letters, digits and underscores"),
            (b"", ("KUBE_HOST", b""), "reserved"),
            (b"", ("TF_CLI_ARGS_plan", b""), "reserved"),
            (b"", ("A", b"\0"), "zero byte"),
            (b"", ("A", &large), "over 100 KiB"),
            (&large, ("A", b""), "the limit is 1024"),
        ] {
            let message = inputs(password, variable).err().unwrap().to_string();
            assert!(message.contains(words) && message.len() < 200, "{message}");
        }
    }
}
