//! Calls that are syntax: `has`, the comprehensions, and those that bind a name.

use super::{Access, Binder, Call, Expr, Loop, LoopKind, Node};
use crate::error::Flaw;

/// The macro that `call` spells, or else the call itself.
pub(super) fn expand(mut call: Call, at: usize) -> Result<Expr, Flaw> {
    if !call.method {
        return if call.name == "has" && call.arguments.len() == 1 { has(call, at) } else { Ok(Expr::Call(call)) };
    }
    let (kind, names) = match (call.name.as_str(), call.arguments.len() - 1) {
        ("all", count @ (2 | 3)) => (LoopKind::All, count - 1),
        ("exists", count @ (2 | 3)) => (LoopKind::Exists, count - 1),
        ("exists_one", count @ (2 | 3)) | ("existsOne", count @ 3) => (LoopKind::ExistsOne, count - 1),
        ("map", 2 | 3) | ("filter", 2) => (LoopKind::ToList, 1),
        ("transformList", 3 | 4) => (LoopKind::ToList, 2),
        ("transformMap", 3 | 4) => (LoopKind::ToMap, 2),
        ("transformMapEntry", 3 | 4) => (LoopKind::ToEntries, 2),
        ("sortBy", 2) => (LoopKind::SortBy, 1),
        ("optMap", 2) => return bind(Binder::OptMap, call.arguments, at),
        ("optFlatMap", 2) => return bind(Binder::OptFlatMap, call.arguments, at),
        ("bind", 3) if call.arguments[0].dotted_name().is_some_and(|name| name == "cel") => {
            call.arguments.remove(0);
            call.arguments.swap(0, 1);
            return bind(Binder::Bind, call.arguments, at);
        }
        _ => return Ok(Expr::Call(call)),
    };
    let names = call.arguments.drain(1..=names).map(variable).collect::<Result<Vec<_>, _>>()?;
    match names.as_slice() {
        [item] if call.name == "filter" => call.arguments.push(Node::new(at, Expr::Name(item.clone()))),
        [first, second] if first == second => return Err(Flaw::new(at, format!("both variables are named '{first}'"))),
        _ => {}
    }
    let mut parts = call.arguments.into_iter();
    let (range, body) = parts.next().zip(parts.next_back()).ok_or_else(|| incomplete(at))?;
    Ok(Expr::Loop(Loop { kind, range, names, filter: parts.next(), body }.into()))
}

fn incomplete(at: usize) -> Flaw {
    Flaw::new(at, "the macro lacks an argument")
}

fn has(mut call: Call, at: usize) -> Result<Expr, Flaw> {
    match call.arguments.pop().map(|argument| argument.expr) {
        Some(Expr::Select(operand, field, Access::Plain)) => Ok(Expr::Select(operand, field, Access::Test)),
        _ => Err(Flaw::new(at, "has() takes a field, as in has(self.name)")),
    }
}

fn bind(binder: Binder, arguments: Vec<Node>, at: usize) -> Result<Expr, Flaw> {
    let [value, name, body] = <[Node; 3]>::try_from(arguments).map_err(|_| incomplete(at))?;
    Ok(Expr::Bind(binder, variable(name)?, [value, body].into()))
}

fn variable(node: Node) -> Result<String, Flaw> {
    match node.expr {
        Expr::Name(name) => Ok(name),
        _ => Err(Flaw::new(node.at, "expected the name of a variable")),
    }
}
