//! Running a checked tree.

use std::cell::Cell;

use crate::cost::{LIST, MAP, Meter, price_of_call};
use crate::error::{EvalError, Outcome};
use crate::library::{self, lists};
use crate::syntax::{Access, Binder, Call, Expr, Loop, LoopKind, MAX_DEPTH, Node};
use crate::value::{Entries, Opaque, whole};
use crate::{AccessCheck, Budget, Decision, Program, Value};

type Evaluated<'a> = Outcome<Value<'a>>;

/// The values of an environment's variables.
#[derive(Default)]
pub struct Bindings<'a> {
    values: Vec<(&'a str, Value<'a>)>,
    /// A policy's `variables`, each with its value once something has read it.
    variables: Vec<(&'a str, &'a Program, Option<Evaluated<'a>>)>,
    authorize: Option<&'a dyn Fn(&AccessCheck) -> Decision>,
    patience: Option<&'a Cell<u64>>,
}

impl<'a> Bindings<'a> {
    /// Gives `name` a value, in place of any that it had.
    pub fn with(mut self, name: &'a str, value: Value<'a>) -> Self {
        self.values.push((name, value));
        self
    }

    /// Like [`Self::with`], but drops the old value, so it can be called for each item of a long list.
    pub fn set(&mut self, name: &'a str, value: Value<'a>) {
        self.values.retain(|(bound, _)| *bound != name);
        self.values.push((name, value));
    }

    /// Evaluations take their steps out of `patience`, and give up as too costly when it is zero. So a caller can
    /// try them where long work is unwelcome.
    pub fn with_patience(self, patience: &'a Cell<u64>) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Binds `variables`. Each is evaluated at most once, under its own cost limit, from its first reader's budget.
    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (&'a str, &'a Program)>) -> Self {
        self.variables = variables.into_iter().map(|(name, program)| (name, program, None)).collect();
        self.with("variables", Opaque::Variables.into())
    }

    /// Binds `authorizer`, and `authorizer.requestResource` to the resource that `request` names.
    pub fn with_authorizer(mut self, authorize: &'a dyn Fn(&AccessCheck) -> Decision, request: AccessCheck) -> Self {
        self.authorize = Some(authorize);
        self.with("authorizer", Opaque::Check(Box::default()).into())
            .with("authorizer.requestResource", Opaque::Check(request.into()).into())
    }
}

impl Program {
    /// Runs it, and takes its cost out of `budget`.
    pub fn evaluate<'a>(&'a self, bindings: &mut Bindings<'a>, budget: &mut Budget) -> Result<Value<'a>, EvalError> {
        self.evaluate_at(0, bindings, budget)
    }

    fn evaluate_at<'a>(&'a self, depth: usize, bindings: &mut Bindings<'a>, budget: &mut Budget) -> Evaluated<'a> {
        let patience = bindings.patience;
        let meter = Meter::within(patience.map(Cell::get));
        let mut evaluator = Evaluator { bindings, budget, locals: Vec::new(), meter, depth };
        let value = evaluator.node(&self.root);
        patience.inspect(|left| left.set(left.get().saturating_sub(evaluator.meter.work_done())));
        evaluator.budget.pay(&evaluator.meter).and(value)
    }
}

struct Evaluator<'a, 'b> {
    bindings: &'b mut Bindings<'a>,
    budget: &'b mut Budget,
    /// A binding that failed is an error only where it is read.
    locals: Vec<(&'a str, Evaluated<'a>)>,
    meter: Meter,
    depth: usize,
}

/// `&&` or `||` over several operands: one that decides the result overrules errors in the others.
struct Verdict {
    decisive: bool,
    error: Option<EvalError>,
}

impl Verdict {
    /// Whether `operand` decides the result.
    fn hear(&mut self, operand: Outcome<bool>) -> Outcome<bool> {
        match operand {
            Err(error) if !error.is_fatal() => {
                self.error.get_or_insert(error);
                Ok(false)
            }
            operand => Ok(operand? == self.decisive),
        }
    }

    fn undecided<'a>(self) -> Evaluated<'a> {
        self.error.map_or(Ok(Value::Bool(!self.decisive)), Err)
    }
}

impl<'a> Evaluator<'a, '_> {
    fn node(&mut self, node: &'a Node) -> Evaluated<'a> {
        // One expression is shallower than this, but variables that read each other add up.
        if self.depth > 2 * MAX_DEPTH {
            return Err(EvalError::new("the variables depend on each other too deeply"));
        }
        self.meter.work(8)?;
        self.depth += 1;
        let value = match &node.expr {
            Expr::Literal(literal) => self.weighed(literal.into()),
            Expr::Name(name) => self.name(name),
            Expr::Select(operand, field, access) => self.select(operand, field, *access),
            Expr::Index(pair, access) => self.index(pair, *access),
            Expr::Call(call) => self.call(call),
            Expr::Logic(decisive, operands) => self.logic(*decisive, operands),
            Expr::Conditional(parts) => self.test(&parts[0]).and_then(|met| self.node(&parts[if met { 1 } else { 2 }])),
            Expr::List(items) => self.list(items),
            Expr::Map(entries) => self.map(entries),
            Expr::Loop(each) => self.comprehension(each),
            Expr::Bind(binder, name, pair) => self.bind(*binder, name, pair),
        };
        self.depth -= 1;
        value
    }

    /// A literal of bytes is copied, unlike a string.
    fn weighed(&mut self, literal: Value<'a>) -> Evaluated<'a> {
        self.meter.work(if let Value::Bytes(bytes) = &literal { bytes.len() } else { 0 }).map(|()| literal)
    }

    fn test(&mut self, node: &'a Node) -> Outcome<bool> {
        self.node(node)?.as_bool().ok_or(EvalError::NoOverload)
    }

    fn name(&mut self, name: &str) -> Evaluated<'a> {
        self.meter.charge(1)?;
        self.meter.scan(name.len())?;
        if let Some((_, local)) = self.locals.iter().rfind(|(local, _)| *local == name) {
            return local.clone();
        }
        let bound = self.bindings.values.iter().rfind(|(bound, _)| *bound == name);
        bound
            .map(|(_, value)| value.clone())
            .ok_or_else(|| EvalError::NoItem(format!("no such attribute: {name:.100}").into()))
    }

    fn variable(&mut self, name: &str) -> Outcome<Option<Value<'a>>> {
        self.meter.work(self.bindings.variables.len())?;
        let Some(index) = self.bindings.variables.iter().position(|variable| variable.0 == name) else {
            return Ok(None);
        };
        let (_, program, known) = self.bindings.variables[index].clone();
        let value = known.unwrap_or_else(|| match program.evaluate_at(self.depth, self.bindings, self.budget) {
            // The limit was the variable's own, so its reader may still overrule the error.
            Err(error @ EvalError::TooCostly) => Err(EvalError::Failed(format!("variable {name}: {error}"))),
            value => value,
        });
        self.bindings.variables[index].2 = Some(value.clone());
        value.map(Some)
    }

    fn select(&mut self, operand: &'a Node, field: &'a str, access: Access) -> Evaluated<'a> {
        let holder = self.node(operand)?;
        self.reach(&holder, &field.into(), access).map_err(|error| match error {
            EvalError::NoItem(_) if matches!(holder, Value::Map(_)) => {
                EvalError::NoField(format!("{field:.100}").into())
            }
            other => other,
        })
    }

    fn index(&mut self, [operand, key]: &'a [Node; 2], access: Access) -> Evaluated<'a> {
        let (holder, key) = (self.node(operand)?, self.node(key)?);
        self.reach(&holder, &key, access)
    }

    fn reach(&mut self, holder: &Value<'a>, key: &Value<'a>, access: Access) -> Evaluated<'a> {
        self.meter.charge((access != Access::Test).into())?;
        let (inner, optional) = match holder {
            Value::Optional(inner) => (inner.as_deref(), true),
            plain => (Some(plain), access == Access::Optional),
        };
        let found = match inner {
            None => None,
            Some(Value::Map(map)) => map.get(key, &mut self.meter)?,
            Some(Value::List(list)) => {
                let index = usize::try_from(position(key)?).ok().filter(|index| *index < list.len());
                index.map(|index| list.get(index, &mut self.meter)).transpose()?
            }
            Some(other) if other.as_opaque() == Some(&Opaque::Variables) => {
                self.variable(key.as_str().unwrap_or(""))?
            }
            Some(_) => None,
        };
        match found {
            _ if access == Access::Test => Ok(Value::Bool(found.is_some())),
            _ if optional => Value::wrap(found),
            Some(found) => Ok(found),
            None => {
                let problem = if matches!(holder, Value::List(_)) { "index out of bounds" } else { "no such key" };
                let key = library::conversions::to_text(key).unwrap_or_default();
                Err(EvalError::NoItem(format!("{problem}: {key:.100}").into()))
            }
        }
    }

    fn call(&mut self, call: &'a Call) -> Evaluated<'a> {
        if let ("or" | "orValue", [optional, fallback]) = (call.name.as_str(), call.arguments.as_slice()) {
            return match self.node(optional)? {
                Value::Optional(None) => self.node(fallback),
                Value::Optional(Some(inner)) if call.name == "orValue" => Ok(Value::clone(&inner)),
                present @ Value::Optional(_) => Ok(present),
                _ => Err(EvalError::NoOverload),
            };
        }
        let mut arguments = Vec::with_capacity(call.arguments.len());
        for argument in &call.arguments {
            arguments.push(self.node(argument)?);
        }
        self.meter.charge(price_of_call(&call.name, &arguments))?;
        match self.bindings.authorize {
            Some(authorize) if call.name == "check" => library::authorizer::check(&arguments, authorize),
            _ => library::call(call, &arguments, &mut self.meter),
        }
    }

    fn logic(&mut self, decisive: bool, operands: &'a [Node]) -> Evaluated<'a> {
        let mut verdict = Verdict { decisive, error: None };
        for operand in operands {
            if verdict.hear(self.test(operand))? {
                return Ok(Value::Bool(decisive));
            }
        }
        verdict.undecided()
    }

    /// An element of a literal, unless it is an optional one with no value.
    fn element(&mut self, node: &'a Node, access: Access) -> Outcome<Option<Value<'a>>> {
        match (self.node(node)?, access) {
            (Value::Optional(inner), Access::Optional) => Ok(inner.as_deref().cloned()),
            (_, Access::Optional) => Err(EvalError::NoOverload),
            (value, _) => Ok(Some(value)),
        }
    }

    fn list(&mut self, items: &'a [(Node, Access)]) -> Evaluated<'a> {
        // Upstream builds a list of constants when it compiles, and so charges nothing for it.
        self.meter.charge(if items.iter().all(|(item, _)| matches!(item.expr, Expr::Literal(_))) {
            0
        } else {
            LIST
        })?;
        self.meter.values(2 + items.len())?;
        let mut values = Vec::with_capacity(items.len());
        for (item, access) in items {
            values.extend(self.element(item, *access)?);
        }
        Value::list(values)
    }

    fn map(&mut self, entries: &'a [([Node; 2], Access)]) -> Evaluated<'a> {
        self.meter.charge(MAP)?;
        let mut map = Entries::default();
        for ([key, value], access) in entries {
            if let (key, Some(value)) = (self.node(key)?, self.element(value, *access)?) {
                map.insert(key, value, &mut self.meter)?;
            }
        }
        map.finish().map(Value::Map)
    }

    fn bind(&mut self, binder: Binder, name: &'a str, [value, body]: &'a [Node; 2]) -> Evaluated<'a> {
        let value = match binder {
            Binder::Bind => self.node(value),
            Binder::OptMap | Binder::OptFlatMap => match self.element(value, Access::Optional)? {
                Some(value) => Ok(value),
                None => return Ok(Value::Optional(None)),
            },
        };
        self.locals.push((name, value));
        let result = self.node(body);
        self.locals.pop();
        if binder == Binder::OptMap { Value::wrap(Some(result?)) } else { result }
    }

    /// The body's value for one item, unless the filter leaves the item out.
    fn turn(&mut self, each: &'a Loop, locals: [Value<'a>; 2]) -> Outcome<Option<Value<'a>>> {
        let outer = self.locals.len();
        self.locals.extend(each.names.iter().map(String::as_str).zip(locals.map(Ok)));
        let wanted = each.filter.as_ref().map_or(Ok(true), |filter| self.test(filter));
        let value = match wanted {
            Ok(true) => self.meter.charge(each.kind.prices().1).and_then(|()| self.node(&each.body)).map(Some),
            left_out => left_out.and_then(|_| self.meter.charge(1)).map(|()| None),
        };
        self.locals.truncate(outer);
        value
    }

    fn comprehension(&mut self, each: &'a Loop) -> Evaluated<'a> {
        let range = self.node(&each.range)?;
        self.meter.charge(each.kind.prices().0)?;
        let (count, mut entries) = match &range {
            Value::List(list) => (list.len(), Vec::new().into_iter()),
            Value::Map(map) => (map.len(), map.entries(&mut self.meter)?.into_iter()),
            _ => return Err(EvalError::NoOverload),
        };
        let mut verdict = Verdict { decisive: each.kind == LoopKind::Exists, error: None };
        let mut results = Vec::new();
        for index in 0..count {
            let locals: [Value<'a>; 2] = match &range {
                Value::List(list) if each.names.len() == 1 => [list.get(index, &mut self.meter)?, Value::Null],
                Value::List(list) => [Value::Int(index as i64), list.get(index, &mut self.meter)?],
                _ => entries.next().ok_or(EvalError::NoOverload)?.into(),
            };
            let (key, value) = (locals[0].clone(), self.turn(each, locals));
            if !matches!(each.kind, LoopKind::All | LoopKind::Exists) {
                self.meter.values(2)?;
                results.extend(value?.map(|value| (key, value)));
            } else if verdict
                .hear(value.and_then(|value| value.and_then(|met| met.as_bool()).ok_or(EvalError::NoOverload)))?
            {
                return Ok(Value::Bool(verdict.decisive));
            }
        }
        match each.kind {
            LoopKind::All | LoopKind::Exists => verdict.undecided(),
            kind => gather(kind, results, &mut self.meter),
        }
    }
}

/// Makes a comprehension's value out of each key or item, and the body's value for it.
fn gather<'a>(kind: LoopKind, results: Vec<(Value<'a>, Value<'a>)>, meter: &mut Meter) -> Evaluated<'a> {
    match kind {
        LoopKind::ExistsOne => {
            let met = results.iter().map(|(_, met)| met.as_bool().map(usize::from)).sum::<Option<usize>>();
            Ok(Value::Bool(met.ok_or(EvalError::NoOverload)? == 1))
        }
        LoopKind::SortBy => lists::sort_by_key(results, meter),
        LoopKind::ToMap | LoopKind::ToEntries => {
            let mut map = Entries::default();
            for (key, value) in results {
                let entries = match value {
                    value if kind == LoopKind::ToMap => vec![(key, value)],
                    Value::Map(entries) => entries.entries(meter)?,
                    _ => return Err(EvalError::NoOverload),
                };
                for (key, value) in entries {
                    if !map.insert(key, value, meter)? {
                        return Err(EvalError::new("two entries have the same key"));
                    }
                }
            }
            map.finish().map(Value::Map)
        }
        _ => Value::list(results.into_iter().map(|(_, value)| value).collect()),
    }
}

/// A list can be indexed by any whole number.
fn position(key: &Value<'_>) -> Outcome<i64> {
    let position = match *key {
        Value::Int(index) => Some(index),
        Value::Uint(index) => i64::try_from(index).ok(),
        Value::Double(index) => whole(index),
        _ => None,
    };
    position.ok_or(EvalError::NoOverload)
}
