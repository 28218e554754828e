//! Reads a patch into a tree, noting the repeated keys that the tree cannot show.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use setpoint_api::json::{Stray, StrayKind};

use super::PatchError;
use crate::{TooBulky, check_bulk};

pub(super) const MAX_STRAYS: usize = 100;
/// A reported path is cut after about this many bytes.
const MAX_PATH: usize = 1024;

pub(crate) fn parse(patch: &[u8]) -> Result<(Value, Vec<Stray>), PatchError> {
    if let Err(cause @ TooBulky::Wide) = check_bulk(patch) {
        return Err(PatchError::TooLarge(format!("the patch has {cause}")));
    }
    let (mut source, mut strays) = (serde_json::Deserializer::from_slice(patch), Vec::new());
    match (Tree { path: &Path::Root, strays: &mut strays })
        .deserialize(&mut source)
        .and_then(|tree| source.end().map(|()| tree))
    {
        Ok(tree) => Ok((tree, strays)),
        Err(error) => Err(PatchError::Malformed(format!("the patch is not valid JSON: {error}"))),
    }
}

enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(Self::Root, key) => formatter.write_str(key),
            Self::Key(parent, key) => write!(formatter, "{parent}.{key}"),
            Self::Index(parent, index) => write!(formatter, "{parent}[{index}]"),
        }
    }
}

struct Tree<'a> {
    path: &'a Path<'a>,
    strays: &'a mut Vec<Stray>,
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) =
            source.next_element_seed(Tree { path: &Path::Index(self.path, items.len()), strays: self.strays })?
        {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut entries = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            let path = Path::Key(self.path, &key);
            if self.strays.len() < MAX_STRAYS && entries.contains_key(&key) {
                let path = path.to_string();
                let path = path[..path.floor_char_boundary(MAX_PATH)].into();
                self.strays.push(Stray { kind: StrayKind::Duplicate, path });
            }
            let value = source.next_value_seed(Tree { path: &path, strays: self.strays })?;
            entries.insert(key, value);
        }
        Ok(entries.into())
    }
}
