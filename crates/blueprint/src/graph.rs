//! Compiling a draft: types, references, and the order that follows from them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::Value;
use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_cel::{Environment, Form, ListKind, Shape, Type};

use crate::draft::{Resource, Scope};
use crate::problem::below;
use crate::shapes::{self, Shapes};
use crate::template::{Compiler, Expression, Template, items_of};
use crate::{Draft, Evaluation, Problem, definition, evaluation, order, status};

/// What the cluster says of a kind that it serves.
#[derive(Clone, Debug)]
pub struct Served {
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// A custom kind's `openAPIV3Schema`. Without one, a built-in kind has its own types, and any other is untyped.
    pub schema: Option<Arc<JSONSchemaProps>>,
}

/// A Blueprint that has been checked, and is ready for instances.
#[derive(Debug)]
pub struct Graph {
    definition: Value,
    nodes: Vec<Node>,
    pub(crate) instance: Arc<Shape>,
    pub(crate) status: Template,
    pub(crate) conditions: Vec<Expression>,
}

/// One of a Blueprint's resources.
#[derive(Debug)]
pub struct Node {
    /// Its name in expressions.
    pub id: String,
    /// Of its objects.
    pub api_version: String,
    /// Of its objects.
    pub kind: String,
    /// Whether its objects are only read.
    pub is_external: bool,
    /// Whether it stands for a list of objects, through `forEach` or a selector.
    pub is_collection: bool,
    /// The nodes that it refers to, as places in [`Graph::nodes`]. All come before it.
    pub needs: Vec<usize>,
    pub(crate) is_namespaced: bool,
    /// What expressions see under its id.
    pub(crate) shape: Arc<Shape>,
    pub(crate) body: Template,
    pub(crate) iterators: Vec<(String, Expression)>,
    pub(crate) include_when: Vec<Expression>,
    pub(crate) ready_when: Vec<Expression>,
}

impl Graph {
    /// The CustomResourceDefinition of the new kind.
    pub fn definition(&self) -> &Value {
        &self.definition
    }

    /// In the order of creation: dependencies first, and otherwise as written.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Starts to work out what `instance` is made of.
    pub fn evaluate<'a>(&'a self, instance: &'a Value) -> Evaluation<'a> {
        Evaluation::new(self, instance)
    }
}

impl Draft {
    /// Checks every template and expression. `served` is asked about each of [`Self::kinds`].
    pub fn compile(self, served: &dyn Fn(&str, &str) -> Option<Served>) -> Result<Graph, Vec<Problem>> {
        let Self { mut schema, spec, resources } = self;
        let declared = setpoint_api::json::from_value::<JSONSchemaProps>(spec.clone())
            .map_err(|error| vec![Problem { path: "schema.spec".into(), message: error.to_string() }])?;
        let mut shapes = Shapes::default();
        let instance = shapes.of_instance(&declared);
        let scope = Environment::for_templates().with("schema", &instance);
        let mut builder = Builder { compiler: Compiler::default(), shapes, scope, instances: schema.scope };
        let targets: Vec<_> = resources.iter().map(|resource| builder.declare(resource, served)).collect();
        let nodes = resources.iter().zip(targets).map(|(resource, target)| builder.node(resource, target)).collect();
        let Builder { mut compiler, scope, .. } = builder;
        let (status, conditions) = status::compile(schema.status.take().unwrap_or_default(), &mut compiler, &scope);
        let nodes = in_order(nodes).inspect_err(|cycle| compiler.problems.add("resources", cycle)).unwrap_or_default();
        let definition = definition::of(&schema, spec, status::properties(&status));
        compiler.problems.or(Graph { definition, nodes, instance, status, conditions })
    }
}

/// The kind of a resource.
struct Target {
    object: Arc<Shape>,
    /// The object, or a list of them.
    variable: Arc<Shape>,
    /// Unknown if the kind is not served.
    is_namespaced: Option<bool>,
}

struct Builder {
    compiler: Compiler,
    shapes: Shapes,
    /// `schema` and every id.
    scope: Environment,
    instances: Scope,
}

impl Builder {
    fn declare(&mut self, resource: &Resource, served: &dyn Fn(&str, &str) -> Option<Served>) -> Target {
        let (api_version, kind) = resource.kind();
        let served = served(api_version, kind);
        if served.is_none() {
            self.compiler
                .problems
                .add(&resource.body_path(), format!("the cluster does not serve {kind} in {api_version}"));
        }
        let object = served.as_ref().map_or_else(shapes::any, |served| self.shapes.of_kind(api_version, kind, served));
        let variable = if resource.is_collection() { shapes::list(object.clone()) } else { object.clone() };
        self.scope = std::mem::take(&mut self.scope).with(&resource.id, &variable);
        Target { object, variable, is_namespaced: served.map(|served| served.namespaced) }
    }

    fn node(&mut self, resource: &Resource, target: Target) -> Node {
        let (mut scope, mut iterators) = (self.scope.clone(), Vec::new());
        for (name, text) in resource.for_each.iter().flatten() {
            let (path, list) = (
                below(&resource.path("forEach"), name),
                Form::List(Shape::new(Form::Given(Type::Dyn)), ListKind::Atomic),
            );
            let list = self.compiler.alone(text, list, &path, &self.scope);
            let item = list.as_ref().and_then(|list| items_of(list.program.result_type()));
            scope = scope.with_type(name, item.cloned().unwrap_or(Type::Dyn));
            iterators.extend(list.map(|list| (name.clone(), list)));
        }
        let wanted = if resource.is_external() { self.shapes.of_external_ref() } else { target.object.clone() };
        let body = self.compiler.template(resource.body(), &wanted, &resource.body_path(), &scope);
        self.check_identity(resource, &body, target.is_namespaced);
        let (api_version, kind) = resource.kind();
        Node {
            id: resource.id.clone(),
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            is_external: resource.is_external(),
            is_collection: resource.is_collection(),
            needs: Vec::new(),
            is_namespaced: target.is_namespaced == Some(true),
            body,
            iterators,
            include_when: conditions(
                &mut self.compiler,
                &resource.include_when,
                &resource.path("includeWhen"),
                &self.scope,
            ),
            ready_when: self.ready_when(resource, &target.object),
            shape: target.variable,
        }
    }

    fn ready_when(&mut self, resource: &Resource, object: &Arc<Shape>) -> Vec<Expression> {
        let own = if resource.is_collection() { "each" } else { &resource.id };
        let scope = self.scope.clone().with(own, object);
        let compiled = conditions(&mut self.compiler, &resource.ready_when, &resource.path("readyWhen"), &scope);
        for expression in &compiled {
            if let Some(other) = expression.program.variables().find(|name| ![own, "schema"].contains(name)) {
                self.compiler.problems.add(&expression.path, format!("may read only {own} and schema, not {other}"));
            }
        }
        compiled
    }

    /// What says which object is meant.
    fn check_identity(&mut self, resource: &Resource, body: &Template, is_namespaced: Option<bool>) {
        let (path, written) = (below(&resource.body_path(), "metadata"), &resource.body()["metadata"]);
        let compiled = |field| body.field("metadata").and_then(|metadata| metadata.field(field));
        let needs_namespace =
            is_namespaced == Some(true) && self.instances == Scope::Cluster && !resource.is_selected();
        for field in ["name", "selector"].into_iter().chain(needs_namespace.then_some("namespace")) {
            if let Some(Template::Whole(expression)) = compiled(field) {
                self.compiler.forbid_omit(expression);
            }
        }
        let problems = &mut self.compiler.problems;
        let has_namespace = written["namespace"].as_str().is_some_and(|namespace| !namespace.is_empty());
        if has_namespace && is_namespaced == Some(false) {
            problems.add(&below(&path, "namespace"), format!("a {} has no namespace", resource.kind().1));
        } else if needs_namespace && !has_namespace {
            problems.add(&below(&path, "namespace"), "is required, as the instances have no namespace to lend");
        }
        if resource.is_selected()
            && !written["selector"].to_string().contains("${")
            && let Err(error) = evaluation::selector(&written["selector"])
        {
            problems.add(&below(&path, "selector"), error);
        }
        let read: BTreeSet<_> =
            ["name", "namespace"].into_iter().filter_map(compiled).flat_map(Template::variables).collect();
        for (name, _) in resource.for_each.iter().flatten().filter(|(name, _)| !read.contains(name.as_str())) {
            problems.add(&below(&path, "name"), format!("the name or the namespace must use the iterator {name}"));
        }
    }
}

fn conditions(compiler: &mut Compiler, texts: &[String], path: &str, scope: &Environment) -> Vec<Expression> {
    let compile =
        |(index, text): (usize, &String)| compiler.alone(text, Form::Bool, &format!("{path}[{index}]"), scope);
    texts.iter().enumerate().filter_map(compile).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("the references form a cycle: {}", .0.join(" -> "))]
struct Cycle(Vec<String>);

/// Sorts the nodes, and fills in what each needs.
fn in_order(nodes: Vec<Node>) -> Result<Vec<Node>, Cycle> {
    let written: HashMap<_, _> = nodes.iter().enumerate().map(|(place, node)| (node.id.as_str(), place)).collect();
    let references = |node: &Node| {
        let lists = node.iterators.iter().map(|(_, list)| list);
        let expressions = node.body.expressions().into_iter().chain(lists).chain(&node.include_when);
        expressions.flat_map(|each| each.program.variables()).filter_map(|name| written.get(name).copied()).collect()
    };
    let needs: Vec<BTreeSet<_>> = nodes.iter().map(references).collect();
    let order = order::sort(&needs).map_err(|cycle| Cycle(cycle.iter().map(|at| nodes[*at].id.clone()).collect()))?;
    let mut places = vec![0; nodes.len()];
    order.into_iter().enumerate().for_each(|(place, written)| places[written] = place);
    let mut placed: Vec<_> = places.iter().zip(nodes).zip(needs).collect();
    placed.sort_by_key(|((place, _), _)| **place);
    let finish = |((_, node), needs): ((_, Node), BTreeSet<usize>)| {
        let needs: BTreeSet<_> = needs.into_iter().map(|written| places[written]).collect();
        Node { needs: needs.into_iter().collect(), ..node }
    };
    Ok(placed.into_iter().map(finish).collect())
}
