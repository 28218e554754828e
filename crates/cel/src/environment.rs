//! Declaring variables, and compiling expressions over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::syntax::{self, Expr, Literal, Node};
use crate::{CompileError, Shape, Type, check};

/// The variables that expressions may read. Kubernetes' libraries are always there.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: Vec<(Arc<str>, Type)>,
    pub(crate) has_bind: bool,
    pub(crate) is_stored: bool,
    pub(crate) is_template: bool,
}

/// An expression that has been parsed and type-checked.
#[derive(Debug)]
pub struct Program {
    pub(crate) root: Node,
    read: BTreeSet<String>,
}

impl Environment {
    /// The language of Blueprints, which is kro's: it adds `cel.bind`, the newest list functions, the functions in
    /// `check/templates.txt`, and literals that mix types.
    pub fn for_templates() -> Self {
        Self { variables: Vec::new(), has_bind: true, is_stored: true, is_template: true }
    }

    /// Declares a variable, in place of any other of that name.
    pub fn with(self, name: &str, shape: &Arc<Shape>) -> Self {
        self.with_type(name, shape.to_type())
    }

    /// Declares a variable that may have no value.
    pub fn with_optional(self, name: &str, shape: &Arc<Shape>) -> Self {
        self.with_type(name, Type::optional(shape.to_type()))
    }

    /// For expressions that are already stored. As upstream does, so that a cluster can roll back a release, only
    /// these may use what 1.34 added: `slice`, `flatten`, `sort`, `sortBy`, `distinct`, `reverse` and `lists.range`.
    pub fn stored(self) -> Self {
        Self { is_stored: true, ..self }
    }

    /// Declares a variable by its type alone.
    pub fn with_type(mut self, name: &str, ty: Type) -> Self {
        self.variables.retain(|(declared, _)| **declared != *name);
        self.variables.push((name.into(), ty));
        self
    }

    pub(crate) fn type_of(&self, name: &str) -> Option<&Type> {
        self.variables.iter().find(|(declared, _)| **declared == *name).map(|(_, ty)| ty)
    }

    /// Parses and checks `source`. The error is the first that was found.
    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        let mut root = syntax::parse(source).map_err(|flaw| flaw.locate(source))?;
        let read = check::check(&mut root, self).map_err(|flaw| flaw.locate(source))?;
        Ok(Program { root, read })
    }

    /// Compiles an expression whose type must be exactly `wanted`; `dyn` will not do.
    pub fn compile_as(&self, source: &str, wanted: &Type) -> Result<Program, CompileError> {
        let program = self.compile(source)?;
        if program.result_type() == wanted {
            return Ok(program);
        }
        let message = format!("must evaluate to {wanted}, not {}", program.result_type());
        Err(CompileError { line: 1, column: 1, message })
    }
}

impl Program {
    /// The type of its value.
    pub fn result_type(&self) -> &Type {
        &self.root.ty
    }

    /// Whether it mentions the declared variable `name`, or for `a.b`, the field `b` of the variable `a`.
    pub fn reads(&self, name: &str) -> bool {
        self.read.contains(name)
    }

    /// The declared variables that it mentions.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.read.iter().map(String::as_str).filter(|name| !name.contains(['.', '(']))
    }

    /// Whether it calls `function`. Only [templates](Environment::for_templates) keep track.
    pub fn calls(&self, function: &str) -> bool {
        self.read.contains(&format!("{function}()"))
    }

    /// If it is a literal map, those of its keys that are literal strings.
    pub fn written_keys(&self) -> impl Iterator<Item = &str> {
        let entries = if let Expr::Map(entries) = &self.root.expr { entries.as_slice() } else { &[] };
        entries.iter().filter_map(|([key, _], _)| match &key.expr {
            Expr::Literal(Literal::String(key)) => Some(key.as_str()),
            _ => None,
        })
    }
}
