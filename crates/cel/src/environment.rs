//! Declaring variables, and compiling expressions over them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::syntax::{self, Node};
use crate::{CompileError, Shape, Type, check};

/// The variables that expressions may read. Kubernetes' libraries are always there.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    variables: Vec<(&'static str, Type)>,
    pub(crate) has_bind: bool,
    pub(crate) is_stored: bool,
}

/// An expression that has been parsed and type-checked.
#[derive(Debug)]
pub struct Program {
    pub(crate) root: Node,
    read: BTreeSet<String>,
}

impl Environment {
    /// Declares a variable, in place of any other of that name.
    pub fn with(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.with_type(name, shape.to_type())
    }

    /// Declares a variable that may have no value.
    pub fn with_optional(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.with_type(name, Type::optional(shape.to_type()))
    }

    /// For expressions that are already stored. As upstream does, so that a cluster can roll back a release, only
    /// these may use what 1.34 added: `slice`, `flatten`, `sort`, `sortBy`, `distinct`, `reverse` and `lists.range`.
    pub fn stored(self) -> Self {
        Self { is_stored: true, ..self }
    }

    pub(crate) fn with_type(mut self, name: &'static str, ty: Type) -> Self {
        self.variables.retain(|(declared, _)| *declared != name);
        self.variables.push((name, ty));
        self
    }

    pub(crate) fn type_of(&self, name: &str) -> Option<&Type> {
        self.variables.iter().find(|(declared, _)| *declared == name).map(|(_, ty)| ty)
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
}
