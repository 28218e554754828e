//! Any bytes, as any type. What decodes can be stored as JSON, and sent again without changing further.
#![no_main]

use setpoint_api::json;
use setpoint_api::reflect::{Reflect, Slot, View};
use setpoint_api::table::{self, Form, Type};
use setpoint_schema::protobuf::{self, Envelope};

fn decode(facts: &Type, message: &[u8]) -> Result<Box<dyn Reflect>, protobuf::Error> {
    let mut value = facts.blank();
    let Slot::Struct(target) = value.slot() else { panic!("{facts:?} is no struct") };
    protobuf::decode(message, target).map(|()| value)
}

fn encode(value: &dyn Reflect) -> Vec<u8> {
    let (View::Struct(value), mut out) = (value.view(), Vec::new()) else { panic!("only a struct is a message") };
    protobuf::encode(value, &mut out);
    out
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Envelope::parse(input);
    let Some((choice, message)) = input.split_first_chunk() else { return };
    let facts = table::types()[usize::from(u16::from_le_bytes(*choice)) % table::types().len()];
    if facts.json_only || facts.form == Form::Scalar {
        return;
    }
    let Ok(value) = decode(facts, message) else { return };
    let stored = json::to_vec(&*value);
    json::decode(&stored, &mut *facts.blank())
        .unwrap_or_else(|why| panic!("{facts:?}: {why}: {}", stored.escape_ascii()));
    let sent = encode(&*value);
    assert_eq!(encode(&*decode(facts, &sent).unwrap()), sent, "{facts:?}");
});
