//! Indexes by label: what they find, and when they are built.

use super::*;
use crate::labels::{LONG_WALK, MAX_INDEXES, WALKS_PER_INDEX};
use crate::{Scope, Snapshot};

fn walk(snapshot: &Snapshot, namespace: Option<&str>, wanted: &str) -> Vec<String> {
    let scope = Scope { namespace: namespace.map(String::from), ..Scope::default() };
    show_objects(snapshot.labelled(&scope, &[("value", wanted)], None))
}

#[tokio::test]
async fn an_index_has_just_the_objects_of_each_moment_even_if_they_changed_while_it_was_built() {
    let (pods, mut random) = (Table::new(&Store::in_memory(), "pods"), fastrand::Rng::with_seed(7));
    let mut moments = Vec::new();
    for step in 0..300 {
        let key = format!("{}/{}", random.choice(["a", "b"]).unwrap(), random.u8(..10));
        match random.u8(..4) {
            3 if pods.get(&key).is_some() => pods.delete(&key).await,
            number => pods.put(&key, &number.to_string()).await,
        };
        moments.push(pods.collection.snapshot());
        if step == 100 {
            pods.collection.index_label_from(&moments[50], "value");
        }
    }
    let rewound = pods.collection.snapshot_at(moments[20].revision()).unwrap();
    for snapshot in moments[101..].iter().chain([&rewound]) {
        for (namespace, wanted) in [(None, "0"), (None, "9"), (Some("a"), "1"), (Some("b"), "2")] {
            let expected = snapshot.range(namespace, None).filter(|object| value(object) == wanted);
            assert_eq!(walk(snapshot, namespace, wanted), show_objects(expected));
        }
    }
    assert_eq!(walk(&moments[100], None, "9").len(), moments[100].len(), "a snapshot from before walks through all");
}

#[tokio::test]
async fn an_index_that_the_history_has_outrun_is_dropped() {
    let pods = Table::new(&Store::in_memory_with(SMALL_HISTORY), "pods");
    let early = pods.collection.snapshot();
    pods.put("a/b", "1").await;
    pods.churn("a/c").await;
    pods.collection.index_label_from(&early, "value");
    assert_eq!(walk(&pods.collection.snapshot(), None, "1").len(), 2);
}

#[tokio::test]
async fn only_many_long_walks_ask_for_an_index_and_few_are_kept() {
    let Table { store, collection } = Table::new(&Store::in_memory(), "pods");
    let put = |all: Commit, name: usize| all.put(&collection, "a", &name.to_string(), Expect::Absent, draft("1"), None);
    for hundred in 0..LONG_WALK / 100 {
        committed(store.commit((hundred * 100..hundred * 100 + 100).fold(Commit::new(), put)).await);
    }
    let walks_until_asked = |key: &str, after| {
        let snapshot = collection.snapshot();
        (1..100).find(|_| collection.note_walk(&snapshot, &[(key, "1")], &snapshot.range(None, after)) == Some(key))
    };
    assert_eq!(walks_until_asked("value", Some("a/0")), None);
    assert_eq!(walks_until_asked("value", None), Some(WALKS_PER_INDEX));
    collection.index_label("value");
    (1..MAX_INDEXES).for_each(|other| collection.index_label(&other.to_string()));
    assert_eq!(walks_until_asked("value", None), None);
    collection.index_label("one too many");
    assert_eq!(walks_until_asked("value", None), Some(WALKS_PER_INDEX));
}
