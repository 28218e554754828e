use serde_json::json;
use setpoint_api::core::v1::Service;

use super::super::fixtures::{apply, service};
use super::*;
use crate::fixtures::{at, object};

fn batch(family: &'static str, ports: &[i32], numbers: impl IntoIterator<Item = u8>) -> Batch {
    let ports = ports.iter().map(|port| object(json!({"name": format!("p{port}"), "port": port}))).collect();
    Batch {
        family,
        ports,
        endpoints: numbers.into_iter().map(|it| object(json!({"addresses": [it.to_string()]}))).collect(),
    }
}

/// Packs into slices of three.
fn turn(owner: &Service, batches: Vec<Batch>, held: &mut Vec<Arc<EndpointSlice>>) -> String {
    let pattern = Pattern { owner, labels: Map::new(), annotations: None, capacity: 3 };
    apply(&pattern.pack(batches, held).decision(&Note::warning(owner, FAILED, "")), held)
}

/// Slices of one shape, with a digit for each endpoint.
fn slices(owner: &Service, contents: &str) -> Vec<Arc<EndpointSlice>> {
    let pattern = Pattern { owner, labels: Map::new(), annotations: None, capacity: 3 };
    let slice = |(index, digits): (usize, &str)| {
        let batch = batch("IPv4", &[1, 2], numbers(digits));
        let mut slice = pattern.slice(&batch, Draft { held: None, endpoints: batch.endpoints.clone() });
        slice.metadata.name = format!("held-{index}");
        Arc::new(slice)
    };
    contents.split_whitespace().enumerate().map(slice).collect()
}

fn numbers(digits: &str) -> Vec<u8> {
    digits.bytes().map(|digit| digit - b'0').collect()
}

fn contents(held: &[Arc<EndpointSlice>]) -> String {
    Vec::from_iter(held.iter().map(|slice| String::from_iter(endpoints_of(slice).iter().map(|it| identity(it).0))))
        .join(" ")
}

#[test]
fn as_few_slices_as_possible_are_written() {
    let owner = service(json!({}));
    for (why, before, wanted, writes, after) in [
        ("new slices are full", "", "1234567", "ccc", "123 456 7"),
        ("nothing is merged or reordered", "21 3 4", "1234", "", "21 3 4"),
        ("a newcomer takes a leaver's place", "12 345", "12346", "u", "12 346"),
        ("the fullest that has room takes the rest", "1 23", "1234", "u", "1 234"),
        ("one new slice beats two rewritten", "12 34", "123456", "c", "12 34 56"),
        ("an emptied slice is used again", "12 3", "124", "u", "12 4"),
        ("or else deleted", "12 3", "12", "d", "12"),
        ("duplicates go", "12 12 23", "123", "ud", "12 3"),
        ("a lowered limit counts", "12345", "12345", "uc", "123 45"),
    ] {
        let mut held = slices(&owner, before);
        assert_eq!(turn(&owner, vec![batch("IPv4", &[2, 1], numbers(wanted))], &mut held), writes, "{why}");
        assert_eq!(contents(&held), after, "{why}");
    }
}

#[test]
fn the_slices_of_an_earlier_owner_are_replaced_but_an_owner_that_is_going_only_updates() {
    let (mut owner, wanted) = (service(json!({})), |digits| vec![batch("IPv4", &[1, 2], numbers(digits))]);
    let mut held = slices(&owner, "12");
    owner.metadata.uid = "successor".into();
    assert_eq!(turn(&owner, wanted("12"), &mut held), "cd");
    owner.metadata.deletion_timestamp = Some(at(0));
    assert_eq!(turn(&owner, wanted("1345"), &mut held), "u");
    Arc::make_mut(&mut held[0]).metadata.owner_references.clear();
    assert_eq!(turn(&owner, wanted("1"), &mut held), "", "it was orphaned on purpose");
}

#[test]
fn a_manager_knows_only_its_own_lasting_slices() {
    let labels = |manager: &str| json!({MANAGED_BY: manager, SERVICE_NAME: "web"});
    for (metadata, is_ours) in [
        (json!({"labels": labels("me")}), true),
        (json!({"labels": labels("mesh")}), false),
        (json!({"labels": {SERVICE_NAME: "web"}}), false),
        (json!({"labels": labels("me"), "deletionTimestamp": at(0).to_string()}), false),
    ] {
        assert_eq!(Manager("me").service_of(&object(json!({"metadata": metadata}))).is_some(), is_ours, "{metadata}");
    }
}

#[test]
fn any_change_is_met_in_one_turn_with_each_endpoint_listed_once() {
    let (mut random, owner, mut held) = (fastrand::Rng::with_seed(5), service(json!({})), Vec::new());
    for _ in 0..500 {
        let shapes = [("IPv4", 1), ("IPv4", 2), ("IPv6", 1)].map(|(family, port)| {
            let odds = random.u8(..4);
            (family, port, Vec::from_iter((0..12).filter(|_| random.u8(..3) < odds)))
        });
        let used = || shapes.iter().filter(|(_, _, numbers)| !numbers.is_empty());
        let batches = || used().map(|(family, port, numbers)| batch(family, &[*port], numbers.clone())).collect();
        turn(&owner, batches(), &mut held);
        assert_eq!(turn(&owner, batches(), &mut held), "");
        assert!(held.iter().all(|slice| (1..=3).contains(&endpoints_of(slice).len())));
        for (family, port, numbers) in &shapes {
            let ports = batch(family, &[*port], []).ports;
            let alike = held.iter().filter(|slice| shape_of(slice) == shape(family, &ports));
            let mut listed: Vec<u8> =
                alike.flat_map(|it| endpoints_of(it)).map(|it| identity(it).0.parse().unwrap()).collect();
            listed.sort_unstable();
            assert_eq!(listed, *numbers);
        }
    }
}
