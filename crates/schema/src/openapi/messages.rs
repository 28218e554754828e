//! The field numbers of the protobuf packages `openapi.v2` and `openapi.v3`, as far as our documents use them.

use serde_json::Value;

use super::protobuf::Layout;
use super::protobuf::Layout::{Any, Count, Each, Either, Flag, Inside, Message, Named, Number, Text};

type Fields = &'static [(&'static str, u32, &'static Layout)];

#[rustfmt::skip]
pub(super) mod v2 {
    use super::*;

    pub(crate) static DOCUMENT: Fields = &[
        ("swagger", 1, &Text),
        ("info", 2, &Message(&[("title", 1, &Text), ("version", 2, &Text)])),
        ("paths", 8, &Named(2, &PATH)),
        ("definitions", 9, &Named(1, &SCHEMA)),
        ("security", 12, &Each(&Named(1, &Inside(1, &Each(&Text))))),
        ("securityDefinitions", 13, &Named(1, &Inside(2, &API_KEY))),
    ];
    static API_KEY: Layout = Message(&[("type", 1, &Text), ("name", 2, &Text), ("in", 3, &Text)]);
    static PATH: Layout = Message(&[
        ("get", 2, &OPERATION), ("put", 3, &OPERATION), ("post", 4, &OPERATION), ("delete", 5, &OPERATION),
        ("options", 6, &OPERATION), ("head", 7, &OPERATION), ("patch", 8, &OPERATION), ("parameters", 9, &PARAMETERS),
    ]);
    static OPERATION: Layout = Message(&[
        ("tags", 1, &Each(&Text)), ("operationId", 5, &Text), ("produces", 6, &Each(&Text)),
        ("consumes", 7, &Each(&Text)), ("parameters", 8, &PARAMETERS),
        ("responses", 9, &Named(1, &Inside(1, &RESPONSE))), ("schemes", 10, &Each(&Text)), ("x-", 13, &Any),
    ]);
    static RESPONSE: Layout = Message(&[("description", 1, &Text), ("schema", 2, &Inside(1, &SCHEMA))]);
    static PARAMETERS: Layout = Each(&Inside(1, &Either(
        |parameter| parameter["in"] == "body",
        &Inside(1, &IN_BODY),
        &Inside(2, &Either(|parameter| parameter["in"] == "query", &Inside(3, &IN_QUERY), &Inside(4, &IN_PATH))),
    )));
    static IN_BODY: Layout =
        Message(&[("name", 2, &Text), ("in", 3, &Text), ("required", 4, &Flag), ("schema", 5, &SCHEMA)]);
    static IN_QUERY: Layout =
        Message(&[("in", 2, &Text), ("name", 4, &Text), ("type", 6, &Text), ("uniqueItems", 20, &Flag)]);
    static IN_PATH: Layout = Message(&[
        ("required", 1, &Flag), ("in", 2, &Text), ("name", 4, &Text), ("type", 5, &Text), ("uniqueItems", 19, &Flag),
    ]);
    static SCHEMA: Layout = Message(&[
        ("$ref", 1, &Text), ("format", 2, &Text), ("title", 3, &Text), ("description", 4, &Text),
        ("multipleOf", 6, &Number), ("maximum", 7, &Number), ("exclusiveMaximum", 8, &Flag), ("minimum", 9, &Number),
        ("exclusiveMinimum", 10, &Flag), ("maxLength", 11, &Count), ("minLength", 12, &Count), ("pattern", 13, &Text),
        ("maxItems", 14, &Count), ("minItems", 15, &Count), ("uniqueItems", 16, &Flag), ("maxProperties", 17, &Count),
        ("minProperties", 18, &Count), ("required", 19, &Each(&Text)), ("enum", 20, &Each(&Any)),
        ("additionalProperties", 21, &Either(Value::is_boolean, &Inside(2, &Flag), &Inside(1, &SCHEMA))),
        ("type", 22, &Inside(1, &Text)), ("items", 23, &Inside(1, &SCHEMA)), ("properties", 25, &Named(1, &SCHEMA)),
        ("x-", 31, &Any),
    ]);
}

#[rustfmt::skip]
pub(super) mod v3 {
    use super::*;

    pub(crate) static DOCUMENT: Fields = &[
        ("openapi", 1, &Text),
        ("info", 2, &Message(&[("title", 1, &Text), ("version", 6, &Text)])),
        ("paths", 4, &Named(1, &PATH)),
        ("components", 5, &Message(&[
            ("schemas", 1, &Named(1, &SCHEMA)), ("securitySchemes", 7, &Named(1, &Inside(1, &API_KEY))),
        ])),
    ];
    static API_KEY: Layout = Message(&[("type", 1, &Text), ("name", 3, &Text), ("in", 4, &Text)]);
    static PATH: Layout = Message(&[
        ("get", 4, &OPERATION), ("put", 5, &OPERATION), ("post", 6, &OPERATION), ("delete", 7, &OPERATION),
        ("options", 8, &OPERATION), ("head", 9, &OPERATION), ("patch", 10, &OPERATION), ("parameters", 13, &PARAMETERS),
    ]);
    static OPERATION: Layout = Message(&[
        ("tags", 1, &Each(&Text)), ("operationId", 5, &Text), ("parameters", 6, &PARAMETERS),
        ("requestBody", 7, &Inside(1, &Message(&[("content", 2, &CONTENT), ("required", 3, &Flag)]))),
        ("responses", 8, &Named(2, &Inside(1, &Message(&[("description", 1, &Text), ("content", 3, &CONTENT)])))),
        ("x-", 13, &Any),
    ]);
    static CONTENT: Layout = Named(1, &Message(&[("schema", 1, &SCHEMA)]));
    static PARAMETERS: Layout = Each(&Inside(1, &Message(&[
        ("name", 1, &Text), ("in", 2, &Text), ("required", 4, &Flag), ("schema", 10, &SCHEMA),
    ])));
    static SCHEMA: Layout = Either(
        |schema| schema.get("$ref").is_some(),
        &Inside(2, &Message(&[("$ref", 1, &Text)])),
        &Inside(1, &IN_PLACE),
    );
    static IN_PLACE: Layout = Message(&[
        ("nullable", 1, &Flag), ("title", 9, &Text), ("multipleOf", 10, &Number), ("maximum", 11, &Number),
        ("exclusiveMaximum", 12, &Flag), ("minimum", 13, &Number), ("exclusiveMinimum", 14, &Flag),
        ("maxLength", 15, &Count), ("minLength", 16, &Count), ("pattern", 17, &Text), ("maxItems", 18, &Count),
        ("minItems", 19, &Count), ("uniqueItems", 20, &Flag), ("maxProperties", 21, &Count),
        ("minProperties", 22, &Count), ("required", 23, &Each(&Text)), ("enum", 24, &Each(&Any)), ("type", 25, &Text),
        ("allOf", 26, &Each(&SCHEMA)), ("oneOf", 27, &Each(&SCHEMA)), ("anyOf", 28, &Each(&SCHEMA)),
        ("not", 29, &IN_PLACE), ("items", 30, &Inside(1, &SCHEMA)), ("properties", 31, &Named(1, &SCHEMA)),
        ("additionalProperties", 32, &Either(Value::is_boolean, &Inside(2, &Flag), &Inside(1, &SCHEMA))),
        ("default", 33, &DEFAULT), ("description", 34, &Text), ("format", 35, &Text), ("x-", 36, &Any),
    ]);
    /// It has no room for a list or an object, which leave it empty.
    static DEFAULT: Layout =
        Either(Value::is_number, &Inside(1, &Number), &Either(Value::is_boolean, &Inside(2, &Flag), &Inside(3, &Text)));
}
