//! Mistakes in literals, which can be found before an expression runs.

use crate::Type;
use crate::error::Flaw;
use crate::syntax::{Access, Expr, Node};

/// `mixed` is set inside a call of `format`, whose list of arguments may mix types.
pub(super) fn check(node: &mut Node, mut mixed: bool) -> Result<(), Flaw> {
    match &node.expr {
        Expr::List(items) if !mixed => alike(items.iter().map(|(item, access)| (item, *access)))?,
        Expr::Map(entries) if !mixed => {
            alike(entries.iter().map(|([key, _], _)| (key, Access::Plain)))?;
            alike(entries.iter().map(|([_, value], access)| (value, *access)))?;
        }
        Expr::Call(call) => {
            mixed |= call.name == "format";
        }
        _ => {}
    }
    node.expr.children().into_iter().try_for_each(|child| check(child, mixed))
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
