//! Two quantities with a space between. Each reads back as itself, and so does what is worked out from them.
#![no_main]

use setpoint_api::Quantity;

fn reads_back(quantity: Quantity) {
    assert_eq!(quantity.to_string().parse().ok(), Some(quantity));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (one, other) = text.split_once(' ').unwrap_or((text, "1"));
    let (Ok(one), Ok(other)) = (one.parse::<Quantity>(), other.parse::<Quantity>()) else { return };
    [one, -one, one.rounded_to_millis()].into_iter().for_each(reads_back);
    assert_eq!(one.cmp(&other), (-other).cmp(&-one));
    assert_eq!(one + other, other + one);
    assert!((one + -one).is_zero());
    assert!(one > other || (one.units() <= other.units() && one.millis() <= other.millis()));
});
