//! Objects as the rows that `kubectl get` prints.

use bytes::Bytes;
use setpoint_api::meta::v1::{ListMeta, TableRow};
use setpoint_api::{Object, RawJson, Time, json};

use super::object::METADATA_KIND;
use super::{Item, Renderer, open_object};
use crate::error::ApiError;
use crate::query::Query;

/// How much of its object a row carries.
#[derive(Clone, Copy)]
pub(super) enum Included {
    Nothing,
    Metadata,
    Object,
}

impl Included {
    pub(super) fn parse(query: &Query) -> Result<Self, ApiError> {
        match query.text("includeObject") {
            "None" => Ok(Self::Nothing),
            "" | "Metadata" => Ok(Self::Metadata),
            "Object" => Ok(Self::Object),
            other => Err(ApiError::bad_request(format_args!(
                "includeObject must be None, Metadata or Object, not {other:?}"
            ))),
        }
    }
}

impl Renderer {
    /// Writes a table up to its first row.
    pub(super) fn open_table(&self, api_version: &str, metadata: &ListMeta, with_columns: bool, out: &mut Vec<u8>) {
        open_object((api_version, "Table"), out);
        json::write(metadata, out);
        out.extend_from_slice(br#","columnDefinitions":"#);
        let columns = with_columns.then(|| self.call.served.endpoint.columns());
        json::write(&columns, out);
        out.extend_from_slice(br#","rows":["#);
    }

    pub(super) fn table_of_one(&self, item: &Item, api_version: &str, with_columns: bool) -> Result<Bytes, ApiError> {
        let (object, mut out) = (self.call.served.decode(&item.json)?, Vec::new());
        let metadata = ListMeta { resource_version: object.metadata().resource_version.clone(), ..ListMeta::default() };
        self.open_table(api_version, &metadata, with_columns, &mut out);
        json::write(&self.row(item, &*object, api_version)?, &mut out);
        out.extend_from_slice(b"]}");
        Ok(out.into())
    }

    /// `object` is `item`, decoded.
    pub(super) fn row(&self, item: &Item, object: &dyn Object, api_version: &str) -> Result<TableRow, ApiError> {
        let row = self.call.served.endpoint.row(object, Time::now());
        let included = match self.included {
            Included::Nothing => return Ok(row),
            Included::Metadata => match self.call.served.endpoint.row_metadata(object) {
                Some(metadata) => {
                    let mut out = Vec::new();
                    open_object((api_version, METADATA_KIND), &mut out);
                    json::write(&metadata, &mut out);
                    out.push(b'}');
                    out.into()
                }
                None => self.metadata_json(item, api_version)?,
            },
            Included::Object => self.shown_json(item)?,
        };
        Ok(TableRow { object: RawJson::parse(&included).map_err(ApiError::internal)?, ..row })
    }
}
