use serde_json::json;

use super::super::fixtures::{node, service};
use super::*;
use crate::fixtures::object;

/// The zones `a`, `b` and so on, with so many CPUs.
fn zones(cpus: &[u32]) -> Zones {
    let mut zones = Zones::default();
    ('a'..).zip(cpus).for_each(|(zone, cpus)| assert!(zones.observe(None, Some(&node(&zone.to_string(), *cpus)))));
    zones
}

/// A letter for each one's zone: a capital if it is not ready, and `?` for none.
fn endpoints(homes: &str) -> Vec<Endpoint> {
    let endpoint = |(index, home): (usize, char)| {
        let (zone, ready) = ((home != '?').then(|| home.to_lowercase().to_string()), !home.is_uppercase());
        object(json!({"addresses": [index.to_string()], "zone": zone, "conditions": {"ready": ready}}))
    };
    homes.chars().enumerate().map(endpoint).collect()
}

fn proportional() -> Service {
    let mut service = service(json!({"trafficDistribution": "PreferSameNode"}));
    service.metadata.annotations.insert(MODE[1].into(), "Auto".into());
    service
}

/// The zone that each serves or `-`, and the note.
fn hinted(service: &Service, wanted: &mut [Endpoint], held: &[Endpoint], cpus: &[u32]) -> (String, String) {
    let note = assign(service, "IPv4", wanted.iter_mut(), held.iter(), || zones(cpus));
    let served = wanted.iter().map(|it| it.hints.as_ref().map_or("-", |hints| &hints.for_zones[0].name));
    (served.collect(), note.map(|note| note.message).unwrap_or_default())
}

#[test]
fn a_preference_hints_each_ready_endpoint_to_its_own_zone() {
    for (preference, expected) in
        [(json!("PreferClose"), "a-b-"), (json!("PreferSameZone"), "a-b-"), (json!(null), "----")]
    {
        let service = service(json!({"trafficDistribution": preference}));
        assert_eq!(hinted(&service, &mut endpoints("aAb?"), &[], &[]), (expected.into(), String::new()));
    }
}

#[test]
fn zones_get_endpoints_by_their_cpus_or_a_note_says_why_not() {
    for (cpus, homes, expected, told) in [
        (&[1, 1][..], "abB", "ab-", "enabled"),
        (&[1, 1], "aaaa", "bbaa", "enabled"),
        (&[1, 1], "aaaaaaaaaaaa", "bbbbbbaaaaaa", "enabled"),
        (&[3, 1], "abbb", "aaab", "enabled"),
        (&[1, 1], "zzab", "abab", "enabled"),
        (&[1, 1], "aab", "---", "overload threshold (3 endpoints, 2 zones)"),
        (&[1, 1, 1], "ab", "--", "Insufficient number of endpoints"),
        (&[1], "aa", "--", "fewer than two zones"),
        (&[1, 1, 0], "ab", "--", "no allocatable CPU"),
        (&[1, 1], "a?", "--", "in no zone"),
    ] {
        let (served, note) = hinted(&proportional(), &mut endpoints(homes), &[], cpus);
        assert!(served == expected && note.contains(told), "{cpus:?} {homes}: {served}, {note}");
    }
}

#[test]
fn those_that_serve_another_zone_go_on_doing_so() {
    let mut held = endpoints("aaaa");
    held.iter_mut().zip(["a", "b", "a", "b"]).for_each(|(endpoint, zone)| endpoint.hints = hints(Some(zone), None));
    assert_eq!(hinted(&proportional(), &mut endpoints("aaaa"), &held, &[1, 1]), ("abab".into(), String::new()));
}

#[test]
fn hints_never_overload_an_endpoint() {
    let (mut random, mut given) = (fastrand::Rng::with_seed(9), 0);
    for _ in 0..500 {
        let cpus = Vec::from_iter((0..random.usize(2..5)).map(|_| random.u32(1..40)));
        let homes = String::from_iter((0..random.usize(1..60)).map(|_| random.char('a'..'f')));
        let (served, note) = hinted(&proportional(), &mut endpoints(&homes), &[], &cpus);
        if note.contains("enabled") {
            given += 1;
            let total = cpus.iter().sum::<u32>() as usize;
            for (zone, cpus) in ('a'..).zip(&cpus) {
                assert!(
                    *cpus as usize * homes.len() * 5 <= served.matches(zone).count() * total * 6,
                    "{homes} {served}"
                );
            }
        }
    }
    assert!(given > 300, "{given}");
}

#[test]
fn only_ready_workers_count_and_they_are_counted_out_again() {
    let (worker, mut control, mut silent, unplaced) = (node("a", 2), node("b", 2), node("c", 2), node("", 2));
    control.metadata.labels.insert(CONTROL_PLANE[0].into(), String::new());
    silent.status.conditions.clear();
    let (mut zones, all) = (Zones::default(), [&worker, &control, &silent, &unplaced]);
    assert_eq!(all.map(|node| zones.observe(None, Some(node))), [true, false, false, true]);
    assert_eq!((json!(zones.millicores), zones.unknown), (json!({"a": 2000}), 1));
    assert_eq!(all.map(|node| zones.observe(Some(node), None)), [true, false, false, true]);
    assert_eq!((zones.millicores.len(), zones.unknown), (0, 0));
}
