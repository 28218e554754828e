//! The type checker. It gives each node its type, and each call its function.

mod inference;
mod literals;
mod signatures;

use std::collections::BTreeSet;

use inference::{Inference, most_general};
pub(crate) use signatures::Function;

use crate::cost::Meter;
use crate::error::Flaw;
use crate::library::conditions;
use crate::syntax::{Access, Binder, Call, Expr, Literal, Loop, LoopKind, Node};
use crate::{Environment, Type};

/// The types that expressions can name, as in `type(self) == int`.
const TYPE_NAMES: [&str; 15] = [
    "null_type",
    "bool",
    "int",
    "uint",
    "double",
    "string",
    "bytes",
    "type",
    "list",
    "map",
    "optional_type",
    "net.IP",
    "net.CIDR",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
];

type Checked = Result<Type, Flaw>;
/// Makes a type optional, or leaves it alone.
type Wrap = fn(Type) -> Type;

/// Checks the tree, and returns the names of the declared variables that it reads.
/// For a template, each `function()` that it calls is among them.
pub(crate) fn check(root: &mut Node, environment: &Environment) -> Result<BTreeSet<String>, Flaw> {
    let mut checker = Checker { environment, locals: Vec::new(), types: Inference::default(), read: BTreeSet::new() };
    checker.node(root)?;
    checker.settle(root)?;
    literals::check(root, environment.is_template, &mut Meter::default())?;
    Ok(checker.read)
}

struct Checker<'e> {
    environment: &'e Environment,
    locals: Vec<(String, Type)>,
    types: Inference,
    read: BTreeSet<String>,
}

impl Checker<'_> {
    fn settle(&self, node: &mut Node) -> Result<(), Flaw> {
        node.ty = self.types.settle(&node.ty);
        self.within_limits(node.at)?;
        node.expr.children().into_iter().try_for_each(|child| self.settle(child))
    }

    fn within_limits(&self, at: usize) -> Result<(), Flaw> {
        if self.types.overflowed() { Err(Flaw::new(at, "the type of this expression is too complex")) } else { Ok(()) }
    }

    fn node(&mut self, node: &mut Node) -> Checked {
        self.join_name(node);
        let at = node.at;
        let ty = match &mut node.expr {
            Expr::Literal(literal) => Ok(type_of(literal)),
            Expr::Name(name) => self.name(name, at),
            Expr::Select(operand, field, access) => self.select(operand, field, *access, at),
            Expr::Index(pair, access) => self.index(pair, *access, at),
            Expr::Call(call) => self.call(call, at),
            Expr::Logic(_, operands) => {
                operands.iter_mut().try_for_each(|operand| self.expect(operand, &Type::Bool)).map(|()| Type::Bool)
            }
            Expr::Conditional(parts) => self.conditional(parts, at),
            Expr::List(items) => self.common(items.iter_mut().map(|(item, access)| (item, *access))).map(Type::list),
            Expr::Map(entries) => self.map(entries),
            Expr::Loop(each) => self.comprehension(each),
            Expr::Bind(binder, name, pair) => self.bind(*binder, name, pair, at),
        };
        let ty = ty.map(|ty| self.types.resolve(&ty));
        self.within_limits(at)?;
        node.ty = ty?;
        Ok(node.ty.clone())
    }

    /// Turns `a.b` into one name where a variable or a type is called that.
    fn join_name(&self, node: &mut Node) {
        let Some(name) = node.dotted_name().filter(|name| self.local(name).is_none()) else { return };
        if self.environment.type_of(&name).is_some() {
            node.expr = Expr::Name(name);
        } else if let Some(named) = TYPE_NAMES.into_iter().find(|known| *known == name) {
            node.expr = Expr::Literal(Literal::Type(named));
        }
    }

    fn local(&self, name: &str) -> Option<&Type> {
        self.locals.iter().rfind(|(local, _)| local == name).map(|(_, ty)| ty)
    }

    fn name(&mut self, name: &str, at: usize) -> Checked {
        if let Some(local) = self.local(name) {
            return Ok(local.clone());
        }
        self.read.insert(name.to_owned());
        self.environment.type_of(name).cloned().ok_or_else(|| undeclared(name, at))
    }

    fn expect(&mut self, node: &mut Node, wanted: &Type) -> Result<(), Flaw> {
        let found = self.node(node)?;
        if self.types.fit([(&found, wanted)]) {
            return Ok(());
        }
        Err(Flaw::new(node.at, format!("expected {wanted}, found {found}")))
    }

    /// The type inside an optional.
    fn present(&mut self, node: &mut Node) -> Checked {
        let inner = self.types.unknown();
        self.expect(node, &Type::optional(inner.clone()))?;
        Ok(if node.ty == Type::Dyn { Type::Dyn } else { self.types.resolve(&inner) })
    }

    /// Looks into `operand`. Looking into an optional gives an optional.
    fn reach(&mut self, operand: &mut Node, access: Access) -> Result<(Type, Wrap), Flaw> {
        let (inner, optional) = match self.node(operand)? {
            Type::Optional(inner) => (Type::clone(&inner), true),
            plain => (plain, access == Access::Optional),
        };
        Ok((inner, if optional { Type::optional } else { std::convert::identity }))
    }

    fn select(&mut self, operand: &mut Node, field: &str, access: Access, at: usize) -> Checked {
        let (holder, wrap) = self.reach(operand, access)?;
        if let Expr::Name(name) = &operand.expr
            && self.local(name).is_none()
        {
            self.read.insert(format!("{name}.{field}"));
        }
        let found = match &holder {
            Type::Map(_, value) => Type::clone(value),
            Type::Object(shape) => match shape.field(field) {
                Some(field) => field.shape.to_type(),
                None if shape.is_open() => Type::Dyn,
                None => return Err(Flaw::new(at, format!("undefined field '{field}'"))),
            },
            Type::Dyn | Type::Unknown(_) => Type::Dyn,
            _ => return Err(Flaw::new(at, format!("{holder} has no fields, so none called '{field}'"))),
        };
        Ok(if access == Access::Test { Type::Bool } else { wrap(found) })
    }

    fn index(&mut self, [operand, key]: &mut [Node; 2], access: Access, at: usize) -> Checked {
        let (holder, wrap) = self.reach(operand, access)?;
        let (wanted, found) = match &holder {
            Type::List(item) => (&Type::Int, &**item),
            Type::Map(key, value) => (&**key, &**value),
            Type::Dyn | Type::Unknown(_) => (&Type::Dyn, &Type::Dyn),
            _ => return Err(Flaw::new(at, format!("only lists and maps can be indexed, not {holder}"))),
        };
        self.expect(key, wanted)?;
        Ok(wrap(found.clone()))
    }

    fn call(&mut self, call: &mut Call, at: usize) -> Checked {
        if call.method
            && let Some(namespace) = call.arguments.first().and_then(Node::dotted_name)
            && let name = format!("{namespace}.{}", call.name)
            && signatures::function(&name, self.environment).is_some()
        {
            (call.name, call.method) = (name, false);
            call.arguments.remove(0);
        }
        if let ("runtime.newCondition", [fields]) = (call.name.as_str(), call.arguments.as_mut_slice()) {
            conditions::quote_keys(fields)?;
        }
        let mut given = Vec::new();
        for argument in &mut call.arguments {
            given.push(self.node(argument)?);
        }
        self.overload(call, &given, at)
    }

    fn overload(&mut self, call: &mut Call, given: &[Type], at: usize) -> Checked {
        let function = signatures::function(&call.name, self.environment).ok_or_else(|| undeclared(&call.name, at))?;
        if function.libraries == ["newest lists"] {
            self.newest(&call.name, at)?;
        }
        if self.environment.is_template {
            self.read.insert(format!("{}()", call.name));
        }
        call.function = Some(function);
        let mut result = None;
        for overload in &function.overloads {
            if overload.method != call.method || overload.parameters.len() != given.len() {
                continue;
            }
            let mut fresh = [None, None];
            let wanted: Vec<_> = overload.parameters.iter().map(|ty| self.instantiate(ty, &mut fresh)).collect();
            if self.types.fit(given.iter().zip(&wanted)) {
                let gives = self.instantiate(&overload.result, &mut fresh);
                let gives = self.types.resolve(&gives);
                result = Some(if result.is_none_or(|earlier| earlier == gives) { gives } else { Type::Dyn });
            }
        }
        result.ok_or_else(|| {
            let given = given.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            Flaw::new(at, format!("no matching overload for '{}' on ({given})", call.name))
        })
    }

    fn newest(&self, name: &str, at: usize) -> Result<(), Flaw> {
        let refusal = || Flaw::new(at, format!("Kubernetes 1.34 does not allow '{name}' in a new expression"));
        self.environment.is_stored.then_some(()).ok_or_else(refusal)
    }

    fn instantiate(&mut self, ty: &Type, fresh: &mut [Option<Type>; 2]) -> Type {
        match ty {
            Type::Unknown(letter) => fresh[*letter].get_or_insert_with(|| self.types.unknown()).clone(),
            _ => ty.map_parameters(|parameter| self.instantiate(parameter, fresh)),
        }
    }

    fn conditional(&mut self, [condition, then, otherwise]: &mut [Node; 3], at: usize) -> Checked {
        self.expect(condition, &Type::Bool)?;
        let (then, otherwise, both) = (self.node(then)?, self.node(otherwise)?, self.types.unknown());
        if self.types.fit([(&then, &both), (&otherwise, &both)]) {
            return Ok(both);
        }
        Err(Flaw::new(at, format!("the two branches have different types, {then} and {otherwise}")))
    }

    /// The type that all of a literal's elements have; `dyn` if there is none.
    fn common<'n>(&mut self, elements: impl Iterator<Item = (&'n mut Node, Access)>) -> Checked {
        let mut common = None;
        for (element, access) in elements {
            let ty = if access == Access::Optional { self.present(element)? } else { self.node(element)? };
            common = Some(match common {
                None => ty,
                Some(earlier) if self.types.fit([(&earlier, &ty)]) => most_general(earlier, ty),
                Some(_) => Type::Dyn,
            });
        }
        Ok(common.unwrap_or_else(|| self.types.unknown()))
    }

    fn map(&mut self, entries: &mut [([Node; 2], Access)]) -> Checked {
        let key = self.common(entries.iter_mut().map(|([key, _], _)| (key, Access::Plain)))?;
        Ok(Type::map(key, self.common(entries.iter_mut().map(|([_, value], access)| (value, *access)))?))
    }

    fn comprehension(&mut self, each: &mut Loop) -> Checked {
        let range = self.node(&mut each.range)?;
        let (key, value) = match &range {
            Type::List(item) if each.names.len() == 1 => (Type::clone(item), Type::Dyn),
            Type::List(item) => (Type::Int, Type::clone(item)),
            Type::Map(key, value) if each.kind != LoopKind::SortBy => (Type::clone(key), Type::clone(value)),
            Type::Dyn | Type::Unknown(_) => (Type::Dyn, Type::Dyn),
            _ => return Err(Flaw::new(each.range.at, format!("this macro cannot go through {range}"))),
        };
        let outer = self.locals.len();
        self.locals.extend(each.names.iter().cloned().zip([key.clone(), value]));
        if let Some(filter) = &mut each.filter {
            self.expect(filter, &Type::Bool)?;
        }
        let result = self.loop_result(each, range, key);
        self.locals.truncate(outer);
        result
    }

    fn loop_result(&mut self, each: &mut Loop, range: Type, key: Type) -> Checked {
        let wanted = match each.kind {
            LoopKind::ToList => return self.node(&mut each.body).map(Type::list),
            LoopKind::ToMap => return Ok(Type::map(key, self.node(&mut each.body)?)),
            LoopKind::SortBy => {
                self.newest("sortBy", each.range.at)?;
                return match self.node(&mut each.body)? {
                    key @ (Type::List(_) | Type::Map(..) | Type::Optional(_) | Type::Object(_) | Type::Opaque(_)) => {
                        Err(Flaw::new(each.body.at, format!("{key} has no order to sort by")))
                    }
                    _ => Ok(range),
                };
            }
            LoopKind::ToEntries => Type::map(self.types.unknown(), self.types.unknown()),
            LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => Type::Bool,
        };
        self.expect(&mut each.body, &wanted).map(|()| wanted)
    }

    fn bind(&mut self, binder: Binder, name: &str, [value, body]: &mut [Node; 2], at: usize) -> Checked {
        let bound = match binder {
            Binder::Bind if !self.environment.has_bind => return Err(undeclared("cel.bind", at)),
            Binder::Bind => self.node(value)?,
            Binder::OptMap | Binder::OptFlatMap => self.present(value)?,
        };
        self.locals.push((name.to_owned(), bound));
        let result = if binder == Binder::OptFlatMap { self.present(body) } else { self.node(body) };
        self.locals.pop();
        if binder == Binder::Bind { result } else { result.map(Type::optional) }
    }
}

fn undeclared(name: &str, at: usize) -> Flaw {
    Flaw::new(at, format!("undeclared reference to '{name}'"))
}

fn type_of(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => Type::Bool,
        Literal::Int(_) => Type::Int,
        Literal::Uint(_) => Type::Uint,
        Literal::Double(_) => Type::Double,
        Literal::String(_) => Type::String,
        Literal::Bytes(_) => Type::Bytes,
        Literal::Type(_) => Type::Type,
    }
}
