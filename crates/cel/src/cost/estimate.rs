//! The most that an expression can cost, given how large its variables can be.
//!
//! Whether a rule is accepted hangs on this figure, so it follows upstream even where upstream is not an upper bound.
//! The run-time limit is what protects the server.

use super::prices::{LIST, MAP, Operand, Sort, joined_size, price};
use crate::syntax::{Access, Binder, Call, Expr, Literal, Loop, LoopKind, Node};
use crate::{Form, Program, Shape, Type};

const UNBOUNDED: u64 = u64::MAX;

impl Program {
    /// The most it can cost if its variables are as large as `root` allows. Only one shape is given because the
    /// expressions that are estimated have one: `self` and `oldSelf`, or `device`.
    pub fn estimated_cost(&self, root: &Shape) -> u64 {
        Estimator { root, locals: Vec::new() }.node(&self.root).cost
    }
}

/// Where in the declared shape a value comes from.
#[derive(Clone, Copy, Default)]
enum Origin<'s> {
    #[default]
    Computed,
    Declared(&'s Shape),
    /// Upstream takes the keys of a map to be empty.
    Key,
    /// From a part of the shape that has no declaration.
    Undeclared,
}

#[derive(Clone, Copy, Default)]
struct Guess<'s> {
    cost: u64,
    size: Option<u64>,
    /// The sizes of the keys and the values in a computed list or map.
    entries: Option<(u64, u64)>,
    origin: Origin<'s>,
}

struct Estimator<'s> {
    root: &'s Shape,
    locals: Vec<(&'s str, Guess<'s>)>,
}

impl Origin<'_> {
    fn size(self) -> Option<u64> {
        match self {
            Self::Declared(shape) => Some(shape.max_size),
            Self::Key => Some(0),
            Self::Computed | Self::Undeclared => None,
        }
    }
}

impl Guess<'_> {
    fn costing(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }

    fn most(&self) -> u64 {
        self.size.unwrap_or(UNBOUNDED)
    }
}

fn sum(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}

fn widest(left: Option<(u64, u64)>, right: Option<(u64, u64)>) -> Option<(u64, u64)> {
    left.zip(right).map(|(left, right)| (left.0.max(right.0), left.1.max(right.1)))
}

fn is_scalar(ty: &Type) -> bool {
    match ty {
        Type::Optional(inner) => is_scalar(inner),
        _ => matches!(ty, Type::Bool | Type::Int | Type::Uint | Type::Double | Type::Duration | Type::Timestamp),
    }
}

impl<'s> Estimator<'s> {
    /// One step into a value. Upstream takes the first step into a computed value to be the root.
    fn step(&self, from: Origin<'s>, into: impl FnOnce(&'s Shape) -> Option<Origin<'s>>) -> Origin<'s> {
        match from {
            Origin::Computed => Origin::Declared(self.root),
            Origin::Declared(shape) => into(shape).unwrap_or(Origin::Undeclared),
            Origin::Key | Origin::Undeclared => Origin::Undeclared,
        }
    }

    fn element(&self, from: Origin<'s>) -> Origin<'s> {
        self.step(from, |shape| shape.element().map(|element| Origin::Declared(element)))
    }

    fn node(&mut self, node: &'s Node) -> Guess<'s> {
        let guess = match &node.expr {
            Expr::Literal(literal) => self.literal(literal),
            Expr::Name(name) => self.name(name),
            Expr::Select(operand, field, access) => self.select(operand, field, *access),
            Expr::Index(pair, access) => self.index(pair, *access),
            Expr::Call(call) => self.call(call),
            Expr::Logic(_, operands) => Guess::costing(sum(operands.iter().map(|operand| self.node(operand).cost))),
            Expr::Conditional(parts) => self.conditional(parts),
            Expr::List(items) => self.collection(LIST, items.iter().map(|(item, _)| (None, item))),
            Expr::Map(entries) => self.collection(MAP, entries.iter().map(|([key, value], _)| (Some(key), value))),
            Expr::Loop(each) => self.comprehension(each),
            Expr::Bind(binder, name, pair) => self.bind(*binder, name, pair),
        };
        Guess { size: guess.size.or(guess.origin.size()).or(is_scalar(&node.ty).then_some(1)), ..guess }
    }

    fn literal(&self, literal: &Literal) -> Guess<'s> {
        let size = match literal {
            // The name of a type is priced as a variable is.
            Literal::Type(_) => return self.name(""),
            Literal::String(text) => text.chars().count(),
            Literal::Bytes(bytes) => bytes.len(),
            _ => 1,
        };
        Guess { size: Some(size as u64), ..Guess::default() }
    }

    fn name(&self, name: &str) -> Guess<'s> {
        match self.locals.iter().rfind(|(local, _)| *local == name) {
            Some((_, local)) => Guess { cost: 1, size: local.origin.size().or(local.size), ..*local },
            None => Guess { cost: 1, origin: Origin::Declared(self.root), ..Guess::default() },
        }
    }

    fn select(&mut self, operand: &'s Node, field: &str, access: Access) -> Guess<'s> {
        let holder = self.node(operand);
        match access {
            Access::Test => Guess::costing(holder.cost),
            Access::Optional => Guess::costing(holder.cost.saturating_add(1)),
            Access::Plain => Guess {
                cost: holder.cost.saturating_add(matches!(operand.ty, Type::Map(..) | Type::Object(_)).into()),
                origin: self.step(holder.origin, |shape| Some(Origin::Declared(&shape.field(field)?.shape))),
                ..Guess::default()
            },
        }
    }

    fn index(&mut self, [operand, key]: &'s [Node; 2], access: Access) -> Guess<'s> {
        let holder = self.node(operand);
        let cost = sum([holder.cost, self.node(key).cost, 1]);
        if access == Access::Optional || matches!(operand.ty, Type::Optional(_)) {
            return Guess::costing(cost);
        }
        Guess {
            cost,
            size: holder.entries.map(|entries| entries.1),
            entries: None,
            origin: self.element(holder.origin),
        }
    }

    fn conditional(&mut self, parts: &'s [Node; 3]) -> Guess<'s> {
        let (condition, then, otherwise) = (self.node(&parts[0]), self.node(&parts[1]), self.node(&parts[2]));
        Guess {
            cost: condition.cost.saturating_add(then.cost.max(otherwise.cost)),
            size: Some(then.most().max(otherwise.most())),
            entries: widest(then.entries, otherwise.entries),
            origin: Origin::Computed,
        }
    }

    fn collection(&mut self, mut cost: u64, entries: impl Iterator<Item = (Option<&'s Node>, &'s Node)>) -> Guess<'s> {
        let (mut count, mut sizes) = (0, Some((0, 0)));
        for (key, value) in entries {
            let key = key.map_or(Guess { size: Some(1), ..Guess::default() }, |key| self.node(key));
            let value = self.node(value);
            (count, cost) = (count + 1, sum([cost, key.cost, value.cost]));
            sizes = widest(sizes, Some((key.most(), value.most())));
        }
        Guess { cost, size: Some(count), entries: sizes, origin: Origin::Computed }
    }

    fn operand(&self, ty: &Type, guess: &Guess<'s>) -> Operand {
        let sort = match ty {
            Type::String => Sort::String,
            Type::Bytes => Sort::Bytes,
            Type::Dyn => Sort::Dyn,
            Type::Opaque("Format") => return Operand { sort: Sort::Other, size: 64 },
            Type::Opaque("IP" | "CIDR" | "Quantity" | "Semver") => Sort::Opaque,
            Type::List(item) if !matches!(**item, Type::String | Type::Bytes) => Sort::List(0),
            Type::List(_) if matches!(guess.origin, Origin::Computed) => Sort::List(UNBOUNDED),
            Type::List(_) => Sort::List(self.element(guess.origin).size().unwrap_or(UNBOUNDED)),
            _ => Sort::Other,
        };
        Operand { sort, size: guess.most() }
    }

    fn call(&mut self, call: &'s Call) -> Guess<'s> {
        let mut guesses = Vec::new();
        for argument in &call.arguments {
            guesses.push(self.node(argument));
        }
        let operands: Vec<_> =
            call.arguments.iter().zip(&guesses).map(|(node, at)| self.operand(&node.ty, at)).collect();
        // Upstream has no price for `matches` unless it is written as a method.
        let own = if call.name == "matches" && !call.method { 1 } else { price(&call.name, &operands) };
        let entries = match (call.name.as_str(), guesses.as_slice()) {
            ("dyn", [inner]) => inner.entries,
            ("+", [left, right]) => widest(left.entries, right.entries),
            _ => None,
        };
        let cost = sum(guesses.iter().map(|guess| guess.cost).chain([own]));
        Guess { cost, size: result_size(call, &operands), entries, origin: Origin::Computed }
    }

    fn comprehension(&mut self, each: &'s Loop) -> Guess<'s> {
        let range = self.node(&each.range);
        let is_list = matches!(each.range.ty, Type::List(_));
        let key = |shape: &Shape| (!is_list && matches!(shape.form, Form::Map(_))).then_some(Origin::Key);
        let local = |size, origin| Guess { size, origin, ..Guess::default() };
        let key = local(range.entries.map(|entries| entries.0), self.step(range.origin, key));
        let value = local(range.entries.map(|entries| entries.1), self.element(range.origin));
        let outer = self.locals.len();
        let locals = if is_list && each.names.len() == 1 { [value; 2] } else { [key, value] };
        self.locals.extend(each.names.iter().map(String::as_str).zip(locals));
        let filter = each.filter.as_ref().map_or(0, |filter| self.node(filter).cost);
        let body = self.node(&each.body);
        self.locals.truncate(outer);

        let (once, per_item) = each.kind.prices();
        let looping = range.most().saturating_mul(sum([per_item, filter, body.cost]));
        let cost = sum([range.cost, once, looping]);
        match each.kind {
            LoopKind::All | LoopKind::Exists | LoopKind::ExistsOne => Guess::costing(cost),
            kind => {
                let entries = (kind == LoopKind::ToList).then_some((1, body.most()));
                Guess { cost, size: Some(range.most()), entries, origin: Origin::Computed }
            }
        }
    }

    fn bind(&mut self, binder: Binder, name: &'s str, [value, body]: &'s [Node; 2]) -> Guess<'s> {
        let value = self.node(value);
        self.locals.push((name, if binder == Binder::Bind { value } else { Guess::default() }));
        let body = self.node(body);
        self.locals.pop();
        let cost = sum([LIST, value.cost, body.cost]);
        match binder {
            Binder::Bind => Guess { cost, origin: Origin::Computed, ..body },
            // These are priced as a test of the optional, and then a binding of its value.
            Binder::OptFlatMap => Guess::costing(sum([cost, value.cost, 2])),
            Binder::OptMap => Guess::costing(sum([cost, value.cost, 3])),
        }
    }
}

/// The size of a call's result, where upstream knows one.
fn result_size(call: &Call, operands: &[Operand]) -> Option<u64> {
    let literal = |index: usize| match call.arguments.get(index).map(|argument| &argument.expr) {
        Some(Expr::Literal(literal)) => Some(literal),
        _ => None,
    };
    let sized = |operand: &Operand| !matches!(operand.sort, Sort::Other | Sort::Opaque);
    Some(match (call.name.as_str(), operands) {
        ("+", [left, right]) if sized(left) && sized(right) => left.size.saturating_add(right.size),
        ("dyn" | "lowerAscii" | "upperAscii" | "substring" | "trim" | "find" | "findAll" | "url", [first, ..])
        | ("string", [first @ Operand { sort: Sort::Bytes | Sort::Dyn, .. }]) => first.size,
        ("bytes", [text @ Operand { sort: Sort::String | Sort::Dyn, .. }]) => text.size.saturating_mul(4),
        ("slice" | "sort" | "distinct" | "reverse", [list, ..]) => list.size,
        ("strings.quote", [text]) => text.size.saturating_add(1).saturating_mul(2),
        ("split", [text, ..]) => match literal(2) {
            Some(Literal::Int(limit)) => limit.cast_unsigned(),
            _ => text.size,
        },
        ("join", [list, rest @ ..]) => joined_size(*list, rest.first().map_or(0, |separator| separator.size)),
        ("replace", [text, old, new, ..]) => match literal(1).map_or(0, |_| old.size) {
            0 => text.size.saturating_add(1).saturating_mul(new.size).saturating_add(text.size),
            shortest if new.size <= shortest => text.size,
            shortest => text.size.div_ceil(shortest).saturating_mul(new.size),
        },
        _ => return None,
    })
}
