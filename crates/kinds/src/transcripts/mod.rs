//! Writes of whole objects through the catalog, with the answers that Kubernetes 1.34 gives.
//!
//! Blank lines separate the paragraphs of each file. `kind VERSION RESOURCE OBJECT` says what the cases after it start
//! from. A case is a series of writes: `create`, `update` or a subresource, each with the values that it sets, by path;
//! `null` removes one. A case that does not begin with `create` starts with the object stored as it is.
//!
//! The indented lines are the answer to the last write: its problems as field and reason, `warned`, and any value in
//! what is stored, or its table `row`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use setpoint_api::{Object, json};

use crate::testing::{now, with_context};
use crate::{BuiltIn, Findings, Refusal, Settings, catalog};

struct Subject {
    endpoints: Vec<std::sync::Arc<dyn BuiltIn>>,
    start: Value,
}

impl Subject {
    fn read(line: &str) -> Self {
        let [version, plural, object] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let mut endpoints = catalog();
        endpoints.retain(|it| (it.resource().api_version, it.resource().plural) == (version, plural));
        let namespace = if endpoints[0].resource().namespaced { "default" } else { "" };
        let mut start = json!({"metadata": {"name": "a", "namespace": namespace, "uid": "uid-a"}});
        crate::testing::merge(&mut start, serde_json::from_str(object).unwrap());
        Self { endpoints, start }
    }

    fn endpoint(&self, verb: &str) -> &dyn BuiltIn {
        let subresource = Some(verb).filter(|verb| !["create", "update"].contains(verb));
        &**self.endpoints.iter().find(|it| it.subresource().map(|it| it.name) == subresource).unwrap()
    }

    fn write(&self, line: &str, old: Option<&dyn Object>) -> (Option<Box<dyn Object>>, Findings) {
        let (verb, edits) = line.split_once(' ').unwrap_or((line, "{}"));
        let mut body = old.map_or_else(|| self.start.clone(), |old| json::to_value(old));
        for (path, value) in serde_json::from_str::<serde_json::Map<_, _>>(edits).expect(line) {
            set(&mut body, &path, value);
        }
        let endpoint = self.endpoint(verb);
        let mut sent = endpoint.blank();
        assert!(json::decode(body.to_string().as_bytes(), &mut *sent).expect(line).is_empty(), "{line}");
        endpoint.apply_defaults(&mut *sent);
        with_context(&Settings::default(), &[], |context| match endpoint.accept(sent, old, context) {
            Ok(new) => {
                let findings = endpoint.validate(&*new, old, context);
                (Some(new), findings)
            }
            Err(Refusal::Invalid(causes)) => (None, Findings { causes, warnings: Vec::new() }),
            Err(other) => panic!("{line}: {other}"),
        })
    }

    /// The answer to the case's last write, with the values that `expected` asks about.
    fn play(&self, writes: &[&str], expected: &[&str]) -> Vec<String> {
        let (mut stored, mut findings) = (None::<Box<dyn Object>>, Findings::default());
        for line in (!writes[0].starts_with("create")).then_some(&"create").into_iter().chain(writes) {
            assert!(findings.causes.is_empty(), "before {line}: {:?}", findings.causes);
            (stored, findings) = self.write(line, stored.as_deref());
        }
        let causes = findings.causes.iter().map(|it| format!("{} {}", it.field, it.reason.replace("FieldValue", "")));
        let mut answer = Vec::from_iter(BTreeSet::from_iter(causes));
        let Some(stored) = stored.filter(|_| answer.is_empty()) else { return answer };
        answer.extend((!findings.warnings.is_empty()).then(|| "warned".into()));
        let mut shown = json::to_value(&*stored);
        shown["row"] = json!(self.endpoint("update").row(&*stored, now()).cells);
        shown.sort_all_objects();
        for (path, _) in expected.iter().filter_map(|line| line.split_once(" = ")) {
            let value = shown.pointer(&format!("/{}", path.replace('.', "/")));
            answer.push(format!("{path} = {}", value.unwrap_or(&Value::Null)));
        }
        answer
    }
}

fn set(mut place: &mut Value, path: &str, value: Value) {
    for step in path.split('.') {
        place = match step.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[step],
        };
    }
    *place = value;
}

fn check(file: &str) {
    let (mut subject, mut failures) = (None, Vec::new());
    for paragraph in file.split("\n\n") {
        let writes = Vec::from_iter(paragraph.lines().filter(|line| !line.starts_with(['#', ' '])));
        let expected = Vec::from_iter(paragraph.lines().filter_map(|line| line.strip_prefix("  ")));
        if let Some(line) = writes[0].strip_prefix("kind ") {
            subject = Some(Subject::read(line));
            continue;
        }
        let answer = subject.as_ref().unwrap().play(&writes, &expected);
        if answer != expected {
            failures.push(format!("{paragraph}\ngave\n  {}", answer.join("\n  ")));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

macro_rules! transcripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(include_str!(concat!(stringify!($name), ".txt")));
        }
    )*};
}

transcripts!(autoscaling, batch, volumes, workloads);
transcripts!(admission, certificates, devices, endpoints, flow_control, networking, sharing);
