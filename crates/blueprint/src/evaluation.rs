//! Taking one instance through a graph.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value as Json};
use setpoint_api::meta::v1::{Condition, LabelSelector};
use setpoint_api::{Selector, names};
use setpoint_cel::{Bindings, Value};

use crate::limits::{MAX_COLLECTION, MAX_OBJECT_BYTES, MAX_STATUS_BYTES};
use crate::render::{Allowance, Failure, Renderer};
use crate::{Conditions, Graph, Node, conditions};

/// What a node asks of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Want {
    /// Nothing: its `includeWhen` is false, or a dependency is excluded.
    Excluded,
    /// A dependency has not been observed, or is not ready.
    Blocked,
    /// An expression reads a field that is not there yet.
    Pending(String),
    /// An expression reads a field that the instance lacks, so waiting will not help.
    Unset(String),
    /// An expression failed otherwise, or its result cannot be used.
    Invalid(String),
    /// Objects to apply. Each has a name, and a namespace just if its kind is namespaced.
    Objects(Vec<Json>),
    /// One object to read.
    Named {
        /// Empty for a cluster-scoped kind.
        namespace: String,
        /// Not empty.
        name: String,
    },
    /// Objects to list.
    Selected {
        /// Empty for all namespaces.
        namespace: String,
        /// Of their labels.
        selector: Selector,
    },
}

/// Whether what refers to a node may go ahead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It may.
    Ready,
    /// An object is missing, or a `readyWhen` does not hold yet.
    Waiting(String),
    /// A `readyWhen` failed, or there are too many objects.
    Invalid(String),
}

/// What a Blueprint's status expressions give.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// Those that have a value so far.
    pub fields: Map<String, Json>,
    /// The first expression that failed, other than for a field that is not there yet.
    pub error: Option<String>,
}

/// One pass over an instance. Each node in turn is asked what it [wants](Self::want), and is then
/// [shown](Self::observe) what is there.
pub struct Evaluation<'a> {
    graph: &'a Graph,
    instance: &'a Json,
    progress: Vec<Progress>,
    allowance: Allowance,
    /// The node that wants each object. Two would undo each other's writes for ever.
    claims: HashMap<Identity<'a>, usize>,
}

/// Group, kind, namespace and name.
type Identity<'a> = (&'a str, &'a str, String, String);

#[derive(Clone, Default)]
struct Progress {
    is_excluded: bool,
    is_ready: bool,
    wanted: usize,
    /// The object, or the list of a collection.
    observed: Option<Json>,
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(graph: &'a Graph, instance: &'a Json) -> Self {
        let progress = vec![Progress::default(); graph.nodes().len()];
        Self { graph, instance, progress, allowance: Allowance::new(MAX_OBJECT_BYTES), claims: HashMap::new() }
    }

    /// What the node at this place in [`Graph::nodes`] asks for.
    pub fn want(&mut self, node: usize) -> Want {
        let wanted = self.work_out(node).and_then(|want| self.claim(node, &want).map(|()| want));
        let want = wanted.unwrap_or_else(|failure| match failure {
            Failure::Pending(message) if !self.graph.nodes()[node].needs.is_empty() => Want::Pending(message),
            // With no other resource to read, its iterators come from the instance too.
            Failure::Pending(message) | Failure::Unset(message) => Want::Unset(message),
            Failure::Invalid(message) => Want::Invalid(message),
            Failure::TooLarge => Want::Invalid(format!("resources[{}]: {failure}", self.graph.nodes()[node].id)),
        });
        let wanted = if let Want::Objects(objects) = &want { objects.len() } else { 0 };
        self.progress[node] = Progress { is_excluded: want == Want::Excluded, wanted, ..Progress::default() };
        want
    }

    fn work_out(&mut self, place: usize) -> Result<Want, Failure> {
        let (nodes, progress) = (self.graph.nodes(), &self.progress);
        let node = &nodes[place];
        if node.needs.iter().any(|need| progress[*need].is_excluded) {
            return Ok(Want::Excluded);
        }
        let (ready, unready): (Vec<_>, Vec<_>) = node.needs.iter().partition(|need| progress[**need].is_ready);
        let bindings = bind(self.graph, self.instance, progress, ready);
        let mut renderer = Renderer::new(bindings, &mut self.allowance);
        // One false condition settles it, so that what is switched off goes even while its dependencies are unwell.
        let mut undecided = Ok(());
        for condition in &node.include_when {
            if !unready.iter().any(|need: &usize| condition.program.reads(&nodes[*need].id)) {
                match renderer.holds(condition) {
                    Ok(false) => return Ok(Want::Excluded),
                    outcome => undecided = undecided.and(outcome.map(drop)),
                }
            }
        }
        if !unready.is_empty() {
            return Ok(Want::Blocked);
        }
        undecided?;
        let home = self.instance["metadata"]["namespace"].as_str().unwrap_or_default();
        if node.is_external { reference(node, home, &mut renderer) } else { objects(node, home, &mut renderer) }
    }

    fn claim(&mut self, place: usize, want: &Want) -> Result<(), Failure> {
        let Want::Objects(objects) = want else { return Ok(()) };
        let (nodes, mut own) = (self.graph.nodes(), HashSet::new());
        let node = &nodes[place];
        let group = node.api_version.split_once('/').map_or("", |(group, _)| group);
        for (index, object) in objects.iter().enumerate() {
            let (namespace, name) = place_of(object);
            if !own.insert((namespace, name)) {
                return Err(invalid(node, "name", format!("item {index} has the same name as an earlier one")));
            }
            let owner = *self.claims.entry((group, &node.kind, namespace.into(), name.into())).or_insert(place);
            if owner != place {
                return Err(invalid(node, "name", format!("resources[{}] makes the same object", nodes[owner].id)));
            }
        }
        Ok(())
    }

    /// Shows a node its live objects, in the order in which it wanted them.
    pub fn observe(&mut self, node: usize, mut objects: Vec<Json>) -> Readiness {
        let (place, node) = (node, &self.graph.nodes()[node]);
        let progress = &mut self.progress[place];
        (progress.is_ready, progress.observed) = (false, None);
        let wanted = if node.is_collection { progress.wanted } else { 1 };
        if objects.len() < wanted {
            return Readiness::Waiting(format!("resources[{}]: {} of {wanted} objects exist", node.id, objects.len()));
        }
        if objects.len() > MAX_COLLECTION {
            return Readiness::Invalid(format!("resources[{}]: has more than {MAX_COLLECTION} objects", node.id));
        }
        if node.is_external {
            // Whatever order a cache has, what is made of the list stays the same.
            objects.sort_by(|left, right| place_of(left).cmp(&place_of(right)));
        }
        let readiness = self.readiness(node, &objects);
        let progress = &mut self.progress[place];
        progress.is_ready = readiness == Readiness::Ready;
        progress.observed = if node.is_collection { Some(objects.into()) } else { objects.into_iter().next() };
        readiness
    }

    fn readiness(&mut self, node: &Node, objects: &[Json]) -> Readiness {
        let bindings = bind(self.graph, self.instance, &[], []);
        let mut renderer = Renderer::new(bindings, &mut self.allowance);
        let (own, shape) = node.shape.element().map_or((node.id.as_str(), &node.shape), |item| ("each", item));
        for object in objects {
            let which = if node.is_collection { format!(", in {:.253}", place_of(object).1) } else { String::new() };
            renderer.bind(own, Value::from_json(object, shape).unwrap_or(Value::Null));
            for condition in &node.ready_when {
                return match renderer.holds(condition) {
                    Ok(true) => continue,
                    Ok(false) => {
                        Readiness::Waiting(format!("{}: {} is false{which}", condition.path, condition.excerpt))
                    }
                    Err(Failure::Pending(message) | Failure::Unset(message)) => Readiness::Waiting(message + &which),
                    Err(failure) => Readiness::Invalid(format!("{failure}{which}")),
                };
            }
        }
        Readiness::Ready
    }

    /// The Blueprint's own fields of the status. They read what was observed, ready or not.
    pub fn status(&self) -> Status {
        let bindings = bind(self.graph, self.instance, &self.progress, 0..self.progress.len());
        let (json, fault) =
            Renderer::new(bindings, &mut Allowance::new(MAX_STATUS_BYTES)).render_partly(&self.graph.status);
        let error = fault.map(|fault| match fault {
            Failure::TooLarge => "schema.status: it is larger than the limit".into(),
            other => other.to_string(),
        });
        Status { fields: if let Some(Json::Object(fields)) = json { fields } else { Map::new() }, error }
    }

    /// The Blueprint's own conditions, if it declares any. They may read `ready`, the controller's verdict.
    pub fn conditions(&self, ready: &Condition) -> Option<Conditions> {
        if self.graph.conditions.is_empty() {
            return None;
        }
        let instance = conditions::with_built_in(self.instance, ready);
        let bindings = bind(self.graph, &instance, &self.progress, 0..self.progress.len());
        let mut allowance = Allowance::new(MAX_STATUS_BYTES);
        let mut renderer = Renderer::new(bindings, &mut allowance);
        Some(Conditions::of(&self.graph.conditions, &mut renderer))
    }
}

/// `schema`, and those of the nodes at `places` that have been observed.
fn bind<'a>(
    graph: &'a Graph,
    instance: &'a Json,
    progress: &'a [Progress],
    places: impl IntoIterator<Item = usize>,
) -> Bindings<'a> {
    let observed = places.into_iter().filter_map(|place| {
        let node = &graph.nodes()[place];
        Some((node.id.as_str(), progress[place].observed.as_ref()?, &node.shape))
    });
    let variables = observed.chain([("schema", instance, &graph.instance)]);
    variables.fold(Bindings::default(), |bindings, (name, json, shape)| {
        bindings.with(name, Value::from_json(json, shape).unwrap_or(Value::Null))
    })
}

fn place_of(object: &Json) -> (&str, &str) {
    let text = |field| object["metadata"][field].as_str().unwrap_or_default();
    (text("namespace"), text("name"))
}

fn invalid(node: &Node, field: &str, why: impl std::fmt::Display) -> Failure {
    let body = if node.is_external { "externalRef" } else { "template" };
    Failure::Invalid(format!("resources[{}].{body}.metadata.{field}: {why}", node.id))
}

/// An object for each combination of the iterators, of which the last changes fastest.
fn objects<'a>(node: &'a Node, home: &str, renderer: &mut Renderer<'a, '_>) -> Result<Want, Failure> {
    let too_many =
        || Failure::Invalid(format!("resources[{}].forEach: gives more than {MAX_COLLECTION} objects", node.id));
    let mut lists = Vec::new();
    for (_, list) in &node.iterators {
        let items = match renderer.value(list)? {
            None | Some(Value::Null) => Vec::new(),
            Some(value) => value.items().ok_or_else(|| list.invalid("the value is not a list"))?,
        };
        lists.push(Some(items).filter(|items| items.len() <= MAX_COLLECTION).ok_or_else(too_many)?);
    }
    let count = lists.iter().map(Vec::len).fold(1, usize::saturating_mul);
    if count > MAX_COLLECTION {
        return Err(too_many());
    }
    let objects = (0..count).map(|mut number| {
        for ((name, _), items) in node.iterators.iter().zip(&lists).rev() {
            renderer.bind(name, items[number % items.len()].clone());
            number /= items.len();
        }
        let mut object = renderer.render(&node.body)?.unwrap_or_default();
        name(node, &object)?;
        let namespace = namespace(node, &object, Some(home))?;
        if node.is_namespaced {
            object["metadata"]["namespace"] = namespace.into();
        } else if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("namespace");
        }
        Ok(object)
    });
    objects.collect::<Result<_, _>>().map(Want::Objects)
}

fn reference<'a>(node: &'a Node, home: &str, renderer: &mut Renderer<'a, '_>) -> Result<Want, Failure> {
    let body = renderer.render(&node.body)?.unwrap_or_default();
    if !node.is_collection {
        return Ok(Want::Named { namespace: namespace(node, &body, Some(home))?, name: name(node, &body)? });
    }
    let selector = selector(&body["metadata"]["selector"]).map_err(|error| invalid(node, "selector", error))?;
    Ok(Want::Selected { namespace: namespace(node, &body, None)?, selector })
}

/// The name goes into a URL, so it must be one segment.
fn name(node: &Node, object: &Json) -> Result<String, Failure> {
    let (_, name) = place_of(object);
    if name.is_empty() {
        return Err(invalid(node, "name", "must be a string that is not empty"));
    }
    names::path_segment(name).map(|()| name.to_owned()).map_err(|error| invalid(node, "name", error))
}

/// With no `home` to fall back on, it may be empty.
fn namespace(node: &Node, object: &Json, home: Option<&str>) -> Result<String, Failure> {
    let written = match &object["metadata"]["namespace"] {
        _ if !node.is_namespaced => return Ok(String::new()),
        Json::Null => "",
        written => written.as_str().ok_or_else(|| invalid(node, "namespace", "must be a string"))?,
    };
    let Some(namespace) = Some(written).filter(|written| !written.is_empty()).or(home) else {
        return Ok(String::new());
    };
    names::dns_label(namespace).map(|()| namespace.to_owned()).map_err(|error| invalid(node, "namespace", error))
}

#[derive(Debug, thiserror::Error)]
#[error("must have only matchLabels and matchExpressions, with valid keys, operators and values")]
pub(crate) struct BadSelector;

/// An unknown field is refused, since a selector without it would match more.
pub(crate) fn selector(json: &Json) -> Result<Selector, BadSelector> {
    let fields = json.as_object().ok_or(BadSelector)?;
    if fields.keys().any(|key| key != "matchLabels" && key != "matchExpressions") {
        return Err(BadSelector);
    }
    let typed: LabelSelector = setpoint_api::json::from_value(json.clone()).map_err(|_| BadSelector)?;
    Selector::try_from(&typed).map_err(|_| BadSelector)
}
