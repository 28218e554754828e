//! Mistakes in literals, which can be found before an expression runs.

use crate::cost::Meter;
use crate::error::{Flaw, Outcome};
use crate::library::{self, interpolation, regex};
use crate::syntax::{Access, Call, Expr, Literal, Node};
use crate::{Type, Value};

/// `mixed` is set where literals may mix types: in templates, and in the arguments of `format`.
pub(super) fn check(node: &mut Node, mut mixed: bool, meter: &mut Meter) -> Result<(), Flaw> {
    match &node.expr {
        Expr::List(items) if !mixed => alike(items.iter().map(|(item, access)| (item, *access)))?,
        Expr::Map(entries) if !mixed => {
            alike(entries.iter().map(|([key, _], _)| (key, Access::Plain)))?;
            alike(entries.iter().map(|([_, value], access)| (value, *access)))?;
        }
        Expr::Call(call) => {
            mixed |= call.name == "format";
            arguments(call, meter).map_err(|error| Flaw::new(node.at, error.to_string()))?;
        }
        _ => {}
    }
    node.expr.children().into_iter().try_for_each(|child| check(child, mixed, meter))
}

fn arguments(call: &Call, meter: &mut Meter) -> Outcome<()> {
    match (call.name.as_str(), call.arguments.as_slice()) {
        ("matches" | "find" | "findAll", [_, Node { expr: Expr::Literal(Literal::String(pattern)), .. }, ..]) => {
            regex::check(pattern, meter)
        }
        (
            "bool" | "int" | "uint" | "double" | "string" | "duration" | "timestamp",
            [Node { expr: Expr::Literal(literal), .. }],
        ) => library::call(call, &[Value::from(literal)], meter).map(drop),
        ("format", [Node { expr: Expr::Literal(Literal::String(text)), .. }, Node { expr: Expr::List(items), .. }]) => {
            interpolation::check(text, items.iter().map(|(item, _)| &item.ty))
        }
        _ => Ok(()),
    }
}

fn alike<'n>(elements: impl Iterator<Item = (&'n Node, Access)>) -> Result<(), Flaw> {
    let mut first = None;
    for (element, access) in elements {
        let ty = match &element.ty {
            Type::Optional(inner) if access == Access::Optional => inner,
            ty => ty,
        };
        let first = *first.get_or_insert(ty);
        if first != ty {
            return Err(Flaw::new(element.at, format!("a literal holds one type: expected {first}, found {ty}")));
        }
    }
    Ok(())
}
