use serde_json::json;
use setpoint_store::{Options, Store};

use crate::harness::*;

#[tokio::test]
async fn selectors_pick_by_label_and_by_field() {
    let api = Api::start().await;
    api.create("po", with(pod("a"), json!({"metadata": {"labels": {"tier": "web"}}, "spec": {"nodeName": "one"}})))
        .await;
    api.create("po", pod("b")).await;
    api.create("ns/kube-system/serviceaccounts", named("default")).await;
    api.create("ns/kube-system/pods", pod("a")).await;
    for (path, expected) in [
        ("po?labelSelector=tier", &["a"][..]),
        ("po?labelSelector=tier!=web", &["b"]),
        ("po?fieldSelector=spec.nodeName=", &["b"]),
        ("po?fieldSelector=metadata.name=a&labelSelector=!tier", &[]),
        ("po?fieldSelector=metadata.namespace=kube-system", &[]),
        ("/api/v1/pods?fieldSelector=metadata.name=a", &["a", "a"]),
        ("/api/v1/pods?fieldSelector=metadata.namespace!=default", &["a"]),
        ("/api/v1/pods?fieldSelector=spec.nodeName=one", &["a"]),
    ] {
        assert_eq!(names(&api.get(path).await), expected, "{path}");
    }
}

#[tokio::test]
async fn bad_parameters_are_refused() {
    let api = Api::start().await;
    for (query, code) in [
        ("labelSelector=a+b", 400),
        ("fieldSelector=data.k=v", 400),
        ("limit=many", 400),
        ("continue=nonsense", 400),
        ("resourceVersion=x", 400),
        ("resourceVersionMatch=Exact", 422),
        ("sendInitialEvents=true", 422),
        ("watch=1&sendInitialEvents=true", 422),
    ] {
        api.expect(code, &format!("GET cm?{query}"), NONE).await;
    }
}

#[tokio::test]
async fn all_pages_show_one_moment() {
    let api = Api::start().await;
    for name in ["a", "c", "d"] {
        api.create("cm", named(name)).await;
    }
    let first = api.get("cm?limit=1").await;
    assert_eq!((names(&first), &first["metadata"]["remainingItemCount"]), (vec!["a"], &json!(2)));
    api.create("cm", named("b")).await;
    api.expect(200, "DELETE cm/c", NONE).await;
    let second = api.get(&format!("cm?limit=2&continue={}", first["metadata"]["continue"].as_str().unwrap())).await;
    assert_eq!(
        (names(&second), version(&second), &second["metadata"]["continue"]),
        (vec!["c", "d"], version(&first), &NONE)
    );

    let exact = api.get(&format!("cm?resourceVersion={}&resourceVersionMatch=Exact", version(&first))).await;
    assert_eq!(names(&exact), ["a", "c", "d"]);
    assert_eq!(names(&api.get("cm?limit=1&resourceVersion=0").await), ["a", "b", "d"]);
}

#[tokio::test]
async fn an_expired_page_offers_a_token_for_the_rest_as_it_is_now() {
    let api = Api::on(Store::in_memory_with(Options { history_bytes: 1 }), config()).await;
    api.create("cm", named("a")).await;
    api.create("cm", named("b")).await;
    let token = api.get("cm?limit=1").await["metadata"]["continue"].clone();
    // The store keeps only the snapshots that were paged most recently.
    for number in 0..20 {
        api.create("cm", named(&format!("c{number}"))).await;
        api.get("cm?limit=1").await;
    }
    let expired = api.expect(410, &format!("GET cm?continue={}", token.as_str().unwrap()), NONE).await;
    let rest = api.get(&format!("cm?limit=2&continue={}", expired["metadata"]["continue"].as_str().unwrap())).await;
    assert_eq!(names(&rest), ["b", "c0"]);
}

#[tokio::test]
async fn a_version_from_the_future_times_out() {
    let api = Api::start().await;
    tokio::time::pause();
    let reply = api.send("GET cm?resourceVersion=999999", NONE).await;
    assert_eq!((reply.code, reply.headers["retry-after"].to_str().unwrap()), (504, "1"));
    assert_eq!(reply.json()["details"]["causes"][0]["reason"], "ResourceVersionTooLarge");
}

#[tokio::test]
async fn each_page_counts_what_remains() {
    let api = Api::start().await;
    api.create("ns/kube-system/podtemplates", template("elsewhere")).await;
    for name in ["a", "b", "c", "d", "e"] {
        api.create("ns/default/podtemplates", template(name)).await;
    }
    for (path, expected) in [
        ("ns/default/podtemplates?limit=2", json!([3, 1, null])),
        ("/api/v1/podtemplates?limit=2", json!([4, 2, null])),
        ("/api/v1/podtemplates?limit=2&labelSelector=!k", json!([null, null, null])),
    ] {
        let mut pages = vec![api.get(path).await["metadata"].take()];
        while let Some(token) = pages[pages.len() - 1]["continue"].as_str() {
            pages.push(api.get(&format!("{path}&continue={token}")).await["metadata"].take());
        }
        assert_eq!(json!(Vec::from_iter(pages.iter().map(|page| &page["remainingItemCount"]))), expected, "{path}");
    }
}

fn template(name: &str) -> serde_json::Value {
    with(named(name), json!({"template": {"spec": pod("any")["spec"]}}))
}

#[tokio::test]
async fn a_selector_finds_the_same_before_and_after_its_label_has_an_index() {
    let api = Api::start().await;
    let labelled = |name: usize| json!({"app": (name % 100).to_string(), "half": (name / 500).to_string()});
    let creates = (0..1000).map(|name| json!({"metadata": {"name": format!("n{name:03}"), "labels": labelled(name)}}));
    futures_util::future::join_all(creates.map(|object| api.create("cm", object))).await;
    let path = "cm?labelSelector=app=7,half=1";
    for _ in 0..30 {
        assert_eq!(names(&api.get(path).await), ["n507", "n607", "n707", "n807", "n907"]);
    }
    api.expect(200, "MERGE cm/n007", json!({"metadata": {"labels": {"half": "1"}}})).await;
    api.expect(200, "MERGE cm/n507", json!({"metadata": {"labels": {"app": null}}})).await;
    // With the index, it is known that nothing follows the last one.
    let page = api.get(&format!("{path}&limit=5")).await;
    assert_eq!((names(&page), &page["metadata"]["continue"]), (vec!["n007", "n607", "n707", "n807", "n907"], &NONE));
    assert_eq!(names(&api.get("cm?labelSelector=app+in+(7,8),half=0").await).len(), 9);
}
