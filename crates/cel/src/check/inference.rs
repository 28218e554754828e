//! Fitting types to each other, and what that tells about the unknown ones.

use std::cell::Cell;

use crate::Type;

/// The most parts that one type may have. Without a limit, each `map(x, {x: x})` in a chain would double it.
const MAX_PARTS: usize = 256;

#[derive(Default)]
pub(super) struct Inference {
    /// What each unknown type has been found to be.
    solved: Vec<Option<Type>>,
    /// What `solved` held before the fit that is being tried.
    undo: Vec<(usize, Option<Type>)>,
    steps: usize,
    overflowed: Cell<bool>,
}

impl Inference {
    pub(super) fn unknown(&mut self) -> Type {
        self.solved.push(None);
        Type::Unknown(self.solved.len() - 1)
    }

    /// Whether some type grew past the limit.
    pub(super) fn overflowed(&self) -> bool {
        self.overflowed.get()
    }

    /// `ty` with all that is known filled in.
    pub(super) fn resolve(&self, ty: &Type) -> Type {
        self.substitute(ty, &mut 0, false)
    }

    /// `ty` with all that is known filled in, and `dyn` for the rest.
    pub(super) fn settle(&self, ty: &Type) -> Type {
        self.substitute(ty, &mut 0, true)
    }

    fn substitute(&self, ty: &Type, parts: &mut usize, settle: bool) -> Type {
        *parts += 1;
        if *parts > MAX_PARTS {
            self.overflowed.set(true);
            return Type::Dyn;
        }
        match ty {
            Type::Unknown(id) => match &self.solved[*id] {
                Some(found) => self.substitute(found, parts, settle),
                None if settle => Type::Dyn,
                None => ty.clone(),
            },
            _ => ty.map_parameters(|parameter| self.substitute(parameter, parts, settle)),
        }
    }

    /// Whether each pair can be the same type. If not, nothing is learnt from the attempt.
    pub(super) fn fit<'t>(&mut self, pairs: impl IntoIterator<Item = (&'t Type, &'t Type)>) -> bool {
        self.steps = 0;
        let fits = pairs.into_iter().all(|(left, right)| self.unify(left, right));
        while let Some((id, before)) = self.undo.pop() {
            if !fits {
                self.solved[id] = before;
            }
        }
        fits
    }

    fn unify(&mut self, left: &Type, right: &Type) -> bool {
        self.steps += 1;
        if self.steps > 2 * MAX_PARTS {
            self.overflowed.set(true);
            return false;
        }
        match (left, right) {
            _ if left == right => true,
            (other, Type::Unknown(id)) | (Type::Unknown(id), other) => self.solve(*id, other),
            (Type::Dyn, _) | (_, Type::Dyn) => true,
            (Type::Null, other) | (other, Type::Null) => {
                matches!(
                    other,
                    Type::Object(_) | Type::Opaque(_) | Type::Optional(_) | Type::Duration | Type::Timestamp
                )
            }
            (Type::List(left), Type::List(right)) | (Type::Optional(left), Type::Optional(right)) => {
                self.unify(left, right)
            }
            (Type::Map(key, value), Type::Map(other_key, other_value)) => {
                self.unify(key, other_key) && self.unify(value, other_value)
            }
            _ => false,
        }
    }

    fn solve(&mut self, id: usize, other: &Type) -> bool {
        let found = match self.solved[id].clone() {
            Some(known) if self.unify(other, &known) => most_general(self.resolve(other), self.resolve(&known)),
            Some(_) => return false,
            None => self.resolve(other),
        };
        if found == Type::Unknown(id) {
            return true;
        }
        if mentions(&found, id) {
            return false;
        }
        self.undo.push((id, self.solved[id].replace(found)));
        true
    }
}

fn mentions(ty: &Type, id: usize) -> bool {
    match ty {
        Type::List(inner) | Type::Optional(inner) => mentions(inner, id),
        Type::Map(key, value) => mentions(key, id) || mentions(value, id),
        _ => *ty == Type::Unknown(id),
    }
}

/// Of two types that fit each other, the one that says less.
pub(super) fn most_general(left: Type, right: Type) -> Type {
    if covers(&left, &right) { left } else { right }
}

fn covers(wide: &Type, narrow: &Type) -> bool {
    match (wide, narrow) {
        (Type::Dyn | Type::Unknown(_), _) => true,
        (Type::List(wide), Type::List(narrow)) | (Type::Optional(wide), Type::Optional(narrow)) => covers(wide, narrow),
        (Type::Map(key, value), Type::Map(other_key, other_value)) => {
            covers(key, other_key) && covers(value, other_value)
        }
        _ => wide == narrow,
    }
}
