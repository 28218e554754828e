//! A webhook that does not answer holds up only what it is asked about.

use super::*;

#[tokio::test]
async fn a_stalled_deletion_of_a_collection_leaves_room_for_another() {
    let (remote, api) = (Remote::start(|_| std::future::pending()).await, Api::start().await);
    for (resource, count) in [("configmaps", 200), ("secrets", 150)] {
        for number in 0..count {
            api.create(&format!("/api/v1/namespaces/default/{resource}"), named(&format!("n{number}"))).await;
        }
    }
    let settings = with(rule("", "v1", "configmaps"), json!({"timeoutSeconds": 30}));
    register(&api, VALIDATING, [hook_at(&remote, "slow", settings)]).await;
    let other = async {
        while remote.calls().len() < 128 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        api.expect(200, "DELETE /api/v1/namespaces/default/secrets", NONE).await
    };
    tokio::select! {
        reply = api.send("DELETE cm", NONE) => panic!("it did not stall: {}", reply.text()),
        deleted = other => assert_eq!(names(&deleted).len(), 150),
    }
    assert_eq!((names(&api.get("/api/v1/namespaces/default/secrets").await).len(), remote.calls().len()), (0, 128));
}
