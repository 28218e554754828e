//! Building the parts of documents, and keeping those that fit in a budget.

use std::collections::HashMap;
use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use flate2::bufread::DeflateDecoder;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use setpoint_schema::openapi::{self, Format, Style};

use super::outline::{Source, Subject};
use crate::error::ApiError;
use crate::server::Shared;
use crate::write::PATCH_TYPES;

const BUDGET_BYTES: u64 = 24 << 20;
/// Made by `build.rs`. It is unpacked for one build at a time, so it takes no memory in between.
const DESCRIPTIONS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptions.deflate"));
/// The few of them that a custom kind borrows.
static STANDARD_DESCRIPTIONS: LazyLock<String> = LazyLock::new(|| {
    let text = unpack().unwrap_or_default();
    let borrowed = by_key(&text).into_iter().filter(|(key, _)| key.starts_with(openapi::ORDINARY_KIND));
    borrowed.flat_map(|(key, text)| [key, "\0", text, "\0"]).collect()
});

type Key = (String, Format);
type Part = [Bytes; 2];

/// The parts that were built lately.
pub(crate) struct OpenApi {
    kept: Mutex<Cache<Key, Part, BySize>>,
    /// Held during a build, which bounds their memory and lets those who want the same part share it.
    building: tokio::sync::Mutex<()>,
}

struct BySize;

impl Weighter<Key, Part> for BySize {
    fn weight(&self, (key, _): &Key, [paths, schemas]: &Part) -> u64 {
        (key.len() + paths.len() + schemas.len()) as u64
    }
}

impl Default for OpenApi {
    fn default() -> Self {
        Self { kept: Cache::with_weighter(BUDGET_BYTES, BySize).into(), building: Default::default() }
    }
}

pub(super) async fn get(server: &Shared, source: &Source, format: Format) -> Result<Part, ApiError> {
    let (OpenApi { kept, building }, key) = (&server.openapi, (source.key.clone(), format));
    let find = || kept.lock().get(&key).cloned();
    if let Some(part) = find() {
        return Ok(part);
    }
    let _turn = building.lock().await;
    if let Some(part) = find() {
        return Ok(part);
    }
    // One document can need thousands of parts, so even a small one counts as large work.
    let part = server.offload.run(usize::MAX, || build(&source.subject, format)).await?;
    kept.lock().insert(key, part.clone());
    Ok(part)
}

fn build(subject: &Subject, format: Format) -> Result<Part, ApiError> {
    let part = match subject {
        Subject::BuiltIn(built_in) => {
            let text = unpack().map_err(ApiError::internal)?;
            built_in.describe(Style { format, patch_types: PATCH_TYPES, descriptions: &by_key(&text) })
        }
        Subject::Remote(documents, built_in) => {
            let documents = Vec::from_iter(documents.iter().map(|(name, json)| (name.as_str(), json.as_ref())));
            openapi::foreign(&documents, built_in, Style { format, patch_types: &[], descriptions: &HashMap::new() })
        }
        Subject::Custom(defined, version) => {
            let style = Style { format, patch_types: PATCH_TYPES, descriptions: &by_key(&STANDARD_DESCRIPTIONS) };
            openapi::custom(defined.record.json(), version.as_deref(), style).map_err(ApiError::internal)?
        }
    };
    // Boxing frees the spare room, which the budget would not see.
    Ok(part.map(|section| section.into_boxed_slice().into()))
}

fn unpack() -> io::Result<String> {
    io::read_to_string(DeflateDecoder::new(DESCRIPTIONS))
}

fn by_key(text: &str) -> HashMap<&str, &str> {
    let mut pieces = text.split('\0');
    std::iter::from_fn(|| pieces.next().zip(pieces.next())).collect()
}
