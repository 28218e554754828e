use std::fs;

use futures_util::future::try_join_all;
use serde_json::json;
use setpoint_runtime::{Error, Images};

use super::{layer, listing, start};
use crate::digest::Digest;
use crate::{Settings, Store};

fn layers(store: &Store) -> usize {
    fs::read_dir(store.folder().join("layers")).unwrap().count()
}

/// Waits for the sweep that follows a pull.
async fn settles_at(store: &Store, count: usize) {
    let settled = async {
        while layers(store) != count {
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), settled).await.unwrap();
}

#[tokio::test]
async fn an_image_is_found_by_each_of_its_names_after_a_restart() {
    let (folder, store, mock) = start().await;
    let entry = mock.put(mock.manifest(&[&layer("a"), &layer("b")]).to_string().as_bytes());
    let index = json!({"schemaVersion": 2, "manifests": [entry]});
    let name = mock.tag("1", &index);
    assert_eq!(store.find(&name).await, Ok(None));
    let image = store.pull(&name, None).await.unwrap();
    let by_digest = format!("{}/app@{}", mock.address, Digest::of(index.to_string().as_bytes()));
    assert_eq!((&image.digests[..], &image.user[..], image.bytes), (&[by_digest.clone()][..], "app", 2048));

    let store = Store::open(&folder, Settings::default()).unwrap();
    for name in [&name, &by_digest, &image.id] {
        assert_eq!(store.find(name).await.unwrap().as_ref(), Some(&image));
    }
    let unpacked = store.hold(&image.id, "c").await.unwrap();
    assert_eq!(unpacked.layers.iter().flat_map(|layer| listing(layer)).collect::<Vec<_>>(), ["a=1", "b=1"]);
    assert_eq!(
        [unpacked.config.cmd, unpacked.config.volumes, vec![unpacked.digest]],
        [["sh"], ["/data"], [&by_digest]]
    );
}

#[tokio::test]
async fn a_layer_is_downloaded_once_for_all_images_and_callers() {
    let (_folder, store, mock) = start().await;
    let names = ["x", "y", "x"].map(|top| mock.publish(top, &[&layer("base"), &layer(top)]));
    try_join_all(names.iter().map(|name| store.pull(name, None))).await.unwrap();
    let x = store.pull(&names[0], None).await.unwrap();
    assert_eq!(["base", "x", "y"].map(|name| mock.seen(Digest::of(&layer(name).0).as_str()).len()), [1; 3]);
    let asked = mock.seen("manifests/x").into_iter().filter(|seen| seen.method == "GET");
    assert_eq!(asked.count(), 3, "each caller must be let in by the registry");
    store.remove(&x.id).await.unwrap();
    assert_eq!((layers(&store), store.list().await.unwrap().len()), (2, 1));
}

#[tokio::test]
async fn overlayfs_gets_at_least_one_folder_and_none_twice() {
    let (_folder, store, mock) = start().await;
    for (name, count) in [(mock.publish("twice", &[&layer("a"), &layer("a")]), 2), (mock.publish("none", &[]), 1)] {
        let mut folders = store.hold(&store.pull(&name, None).await.unwrap().id, "c").await.unwrap().layers;
        folders.dedup();
        assert_eq!(folders.iter().filter(|folder| folder.is_dir()).count(), count);
    }
}

#[tokio::test]
async fn a_tag_moves_to_the_image_that_the_registry_now_has() {
    let (_folder, store, mock) = start().await;
    let old = store.pull(&mock.publish("1", &[&layer("old")]), None).await.unwrap();
    let new = store.pull(&mock.publish("1", &[&layer("new")]), None).await.unwrap();
    assert_eq!(store.find(&old.tags[0]).await, Ok(Some(new)));
    assert!(store.find(&old.id).await.unwrap().unwrap().tags.is_empty());
}

#[tokio::test]
async fn a_removed_images_layers_stay_until_the_last_hold_ends_even_across_a_restart() {
    let (folder, store, mock) = start().await;
    let image = store.pull(&mock.publish("1", &[&layer("a")]), None).await.unwrap();
    try_join_all(["one", "two"].map(|holder| store.hold(&image.id, holder))).await.unwrap();
    store.remove(&image.id).await.unwrap();
    assert!(matches!(store.hold(&image.id, "late").await, Err(Error::NotFound(_))));

    let store = Store::open(&folder, Settings::default()).unwrap();
    assert_eq!((store.list().await, store.find(&image.id).await), (Ok(vec![]), Ok(None)));
    assert_eq!(store.holders(), ["one", "two"]);
    for (holder, left) in [("one", 1), ("one", 1), ("two", 0)] {
        store.release(holder).await.unwrap();
        assert_eq!(layers(&store), left);
    }
    assert!(matches!(store.release("../catalog.json").await, Err(Error::Refused(_))));
}

#[tokio::test]
async fn a_removed_image_that_is_held_comes_back_with_no_download() {
    let (_folder, store, mock) = start().await;
    let name = mock.publish("1", &[&layer("a")]);
    let image = store.pull(&name, None).await.unwrap();
    store.hold(&image.id, "c").await.unwrap();
    store.remove(&image.id).await.unwrap();
    assert_eq!(store.pull(&name, None).await, Ok(image));
    store.release("c").await.unwrap();
    assert_eq!((layers(&store), mock.seen("blobs").len()), (1, 2));
}

#[tokio::test]
async fn a_layer_that_is_not_the_one_the_configuration_names_leaves_nothing() {
    let (_folder, store, mock) = start().await;
    let mut manifest = mock.manifest(&[&layer("a"), &layer("b")]);
    manifest["layers"][1] = mock.put(&layer("forged").0);
    let error = store.pull(&mock.tag("1", &manifest), None).await.unwrap_err().to_string();
    assert!(error.ends_with(&format!("should be {}", Digest::of(&layer("b").0))), "{error}");
    assert_eq!(store.list().await, Ok(vec![]));
    settles_at(&store, 0).await;
}

#[tokio::test]
async fn a_caller_that_leaves_does_not_end_anothers_pull() {
    let (_folder, store, mock) = start().await;
    let name = mock.publish("1", &[&layer("a")]);
    let (asked, is_asked) = tokio::sync::oneshot::channel();
    let mut asked = Some(asked);
    mock.rule(move |seen, _| {
        asked.take_if(|_| seen.path.ends_with(Digest::of(&layer("a").0).as_str()))?.send(()).unwrap();
        super::mock::reply(503, &[], b"")
    });
    let mut first = store.pull(&name, None);
    tokio::select! { _ = is_asked => (), _ = &mut first => panic!("the layer was never asked for") }
    let (second, ()) = tokio::join!(store.pull(&name, None), async { drop(first) });
    assert_eq!(second.unwrap().tags, [name]);
    settles_at(&store, 1).await;
}

#[test]
fn what_a_crash_left_is_deleted_but_a_store_that_cannot_be_read_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (leftover, catalog) = (folder.path().join("layers/7/half"), folder.path().join("catalog.json"));
    fs::create_dir_all(&leftover).unwrap();
    for (text, cause) in [(r#"{"format":2}"#, "has format 2"), ("{", "catalog.json is damaged")] {
        fs::write(&catalog, text).unwrap();
        assert!(Store::open(&folder, Settings::default()).err().unwrap().to_string().contains(cause));
        assert!(leftover.exists());
    }
    fs::remove_file(catalog).unwrap();
    assert_eq!(layers(&Store::open(&folder, Settings::default()).unwrap()), 0);
}
