//! From text to a tree.

mod lexer;
mod macros;
mod parser;

pub(crate) use parser::parse;

use crate::Type;
use crate::check::Function;

/// The most characters in an expression.
pub(crate) const MAX_LENGTH: usize = 100_000;
/// How deeply an expression may nest. Every pass over the tree recurses, so this bounds the stack.
pub(crate) const MAX_DEPTH: usize = 100;

pub(crate) fn is_reserved(word: &str) -> bool {
    const RESERVED: &str = "true false null in as break const continue else for function if import let loop package \
                            namespace return var void while";
    RESERVED.split(' ').any(|reserved| reserved == word)
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) expr: Expr,
    /// The byte offset that errors point at.
    pub(crate) at: usize,
    /// `dyn` until the checker has been here.
    pub(crate) ty: Type,
    height: usize,
}

#[derive(Debug)]
pub(crate) enum Expr {
    Literal(Literal),
    Name(String),
    Select(Box<Node>, String, Access),
    /// The collection, then the key.
    Index(Box<[Node; 2]>, Access),
    /// A function or an operator.
    Call(Call),
    /// `||` if the flag is set, else `&&`: the flag is the operand that decides the result.
    Logic(bool, Vec<Node>),
    Conditional(Box<[Node; 3]>),
    List(Vec<(Node, Access)>),
    Map(Vec<([Node; 2], Access)>),
    Loop(Box<Loop>),
    /// A name, then its value and the expression that uses it.
    Bind(Binder, String, Box<[Node; 2]>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(String),
    Bytes(Vec<u8>),
    Type(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Plain,
    /// Marked with `?`.
    Optional,
    /// Inside `has()`.
    Test,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) name: String,
    /// Whether the first argument was written before a dot.
    pub(crate) method: bool,
    pub(crate) arguments: Vec<Node>,
    /// Found by the checker.
    pub(crate) function: Option<&'static Function>,
}

#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) kind: LoopKind,
    pub(crate) range: Node,
    /// An item or a key; or an index or key, and then its value.
    pub(crate) names: Vec<String>,
    pub(crate) filter: Option<Node>,
    pub(crate) body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    /// `map`, `filter` and `transformList`.
    ToList,
    ToMap,
    ToEntries,
    SortBy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binder {
    Bind,
    OptMap,
    OptFlatMap,
}

impl Node {
    fn new(at: usize, mut expr: Expr) -> Self {
        let height = 1 + expr.children().iter().map(|child| child.height).max().unwrap_or(0);
        Self { expr, at, ty: Type::Dyn, height }
    }

    /// `a.b.c`, if that is all there is to it.
    pub(crate) fn dotted_name(&self) -> Option<String> {
        match &self.expr {
            Expr::Name(name) => Some(name.clone()),
            Expr::Select(operand, field, Access::Plain) => Some(format!("{}.{field}", operand.dotted_name()?)),
            _ => None,
        }
    }
}

impl Expr {
    pub(crate) fn children(&mut self) -> Vec<&mut Node> {
        match self {
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::Select(operand, ..) => vec![operand],
            Self::Index(pair, _) | Self::Bind(_, _, pair) => pair.iter_mut().collect(),
            Self::Call(Call { arguments: nodes, .. }) | Self::Logic(_, nodes) => nodes.iter_mut().collect(),
            Self::Conditional(parts) => parts.iter_mut().collect(),
            Self::List(items) => items.iter_mut().map(|(item, _)| item).collect(),
            Self::Map(entries) => entries.iter_mut().flat_map(|(entry, _)| entry).collect(),
            Self::Loop(each) => [&mut each.range, &mut each.body].into_iter().chain(&mut each.filter).collect(),
        }
    }
}
