use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use setpoint_runtime::{ContainerSpec, Error, Images, Resources, Runtime, SandboxSpec, Security, State};

use super::mock::Mock;
use crate::Cri;
use crate::configs::{POD_UID, selector};
use crate::messages::*;

fn listed(id: &str, created_at: i64, state: i32) -> Container {
    Container { id: id.into(), created_at, state, labels: selector(Some("uid")), ..Container::default() }
}

fn status(state: i32) -> ContainerStatusResponse {
    ContainerStatusResponse { status: Some(ContainerStatus { state, ..ContainerStatus::default() }), info: Map::new() }
}

#[test]
fn an_endpoint_must_be_a_unix_socket() {
    assert!(Cri::new("/run/a.sock").is_ok());
    for endpoint in ["", "tcp://127.0.0.1:1", "unix://a.sock"] {
        assert!(matches!(Cri::new(endpoint), Err(Error::Refused(_))));
    }
}

#[tokio::test]
async fn a_runtime_that_starts_late_or_again_is_found() {
    let (mock, cri) = Mock::new();
    mock.on(|_: ReopenContainerLogRequest| Ok(()));
    for _ in 0..2 {
        assert!(matches!(cri.reopen_log("a").await, Err(Error::Unavailable(why)) if why.contains("/socket: ")));
        let server = mock.listen();
        assert_eq!(cri.reopen_log("a").await, Ok(()));
        server.abort();
        server.await.unwrap_err();
        // This may be the call that finds the connection closed.
        let _ = cri.reopen_log("a").await;
    }
}

#[tokio::test]
async fn a_refusal_keeps_its_kind_and_its_text() {
    let (mock, cri) = Mock::new();
    mock.listen();
    let cases = [
        ((2, "100%25 caf%C3%A9"), Error::Failed("100% café".into())),
        ((2, "server is not initialized yet"), Error::Unavailable("server is not initialized yet".into())),
        ((3, "bad"), Error::Refused("bad".into())),
        ((5, "gone"), Error::NotFound("container a".into())),
    ];
    for (refusal, error) in cases {
        mock.on(move |_: UpdateContainerResourcesRequest| Err(refusal));
        assert_eq!(cri.resize_container("a", &Resources::default()).await, Err(error));
    }
}

#[tokio::test]
async fn stopping_or_removing_what_is_gone_succeeds() {
    let (mock, cri) = Mock::new();
    mock.listen();
    mock.on(|request: StopContainerRequest| Err(if request.timeout == 2 { (5, "") } else { (2, "not rounded up") }));
    mock.on(|_: RemoveContainerRequest| Err((5, "")));
    mock.on(|_: StopPodSandboxRequest| Err((5, "")));
    mock.on(|_: ListPodSandboxRequest| Ok(ListPodSandboxResponse::default()));
    assert_eq!(cri.stop_container("a", Duration::from_millis(1001)).await, Ok(()));
    assert_eq!(
        [cri.remove_container("a").await, cri.stop_sandbox("a").await, cri.remove_sandbox("a").await],
        [const { Ok(()) }; 3]
    );
}

#[tokio::test]
async fn a_pod_has_only_our_containers_newest_first_and_a_lost_one_is_stopped() {
    let (mock, cri) = Mock::new();
    mock.listen();
    mock.on(|_: ListPodSandboxRequest| Ok(ListPodSandboxResponse::default()));
    mock.on(|request: ListContainersRequest| {
        let labels = request.filter.unwrap().label_selector;
        assert_eq!((&labels[POD_UID][..], &labels["setpoint.dev/managed"][..]), ("uid", "true"));
        let containers = vec![listed("old", 1, CONTAINER_UNKNOWN), listed("gone", 2, 0), listed("new", 3, 0)];
        Ok(ListContainersResponse { containers })
    });
    mock.on(|request: ContainerStatusRequest| match &request.container_id[..] {
        "old" => Ok(status(CONTAINER_UNKNOWN)),
        "new" => Ok(status(CONTAINER_CREATED)),
        _ => Err((5, "")),
    });
    let (stopped, mut is_stopped) = tokio::sync::mpsc::channel(1);
    mock.on(move |request: StopContainerRequest| stopped.try_send(request.container_id).map_err(|_| (2, "twice")));
    let containers = cri.pod("uid").await.unwrap().containers;
    assert_eq!(containers.iter().map(|container| &container.id).collect::<Vec<_>>(), ["new", "old"]);
    assert!(matches!(&containers[1].state, State::Exited(exit) if exit.reason == "Unknown"));
    assert_eq!(is_stopped.try_recv().unwrap(), "old");
}

#[tokio::test]
async fn an_exit_is_noticed_even_if_the_process_cannot_be_seen() {
    let (mock, cri) = Mock::new();
    mock.listen();
    // It runs until the watcher has asked for its process.
    let has_ended = Arc::new(AtomicBool::new(false));
    let ends = has_ended.clone();
    mock.on(|_: ListPodSandboxRequest| Ok(ListPodSandboxResponse::default()));
    mock.on(move |_: ListContainersRequest| {
        let state = if has_ended.load(Ordering::SeqCst) { CONTAINER_EXITED } else { CONTAINER_RUNNING };
        Ok(ListContainersResponse { containers: vec![listed("a", 1, state)] })
    });
    mock.on(move |request: ContainerStatusRequest| {
        Ok(status(if ends.fetch_or(request.verbose, Ordering::SeqCst) { CONTAINER_EXITED } else { CONTAINER_RUNNING }))
    });
    assert!(matches!(cri.pods().await.unwrap()[0].containers[0].state, State::Running { .. }));
    assert_eq!(cri.changes().next().await, "uid");
    assert!(matches!(cri.pod("uid").await.unwrap().containers[0].state, State::Exited(_)));
}

#[tokio::test]
async fn a_group_without_a_user_takes_the_images_user() {
    let (mock, cri) = Mock::new();
    mock.listen();
    mock.on(|_: StatusRequest| Ok(StatusResponse::default()));
    let image = Some(Image { username: "app".into(), ..Image::default() });
    mock.on(move |_: ImageStatusRequest| Ok(ImageStatusResponse { image: image.clone() }));
    mock.on(|request: CreateContainerRequest| {
        let security = request.config.unwrap().linux.unwrap().security_context.unwrap();
        Ok(CreateContainerResponse {
            container_id: format!("{}:{}", security.run_as_username, security.run_as_group.unwrap().value),
        })
    });
    mock.on(|_: StartContainerRequest| Ok(()));
    let security = Security { group: Some(7), ..Security::default() };
    let spec = ContainerSpec { image: format!("sha256:{}", "a".repeat(64)), security, ..ContainerSpec::default() };
    assert_eq!(cri.start_container("s", &SandboxSpec::default(), &spec).await.unwrap(), "app:7");
}

#[tokio::test]
async fn a_command_gives_the_start_of_its_output_or_nothing_if_it_is_late() {
    let (mock, cri) = Mock::new();
    mock.listen();
    mock.on(|_: ExecSyncRequest| Ok(ExecSyncResponse { stdout: b"out".into(), stderr: b"err".into(), exit_code: 3 }));
    assert_eq!(cri.run("a", &[], Duration::MAX, 5).await, Ok(Some((3, b"outer".into()))));
    mock.on(|_: ExecSyncRequest| Err((4, "")));
    assert_eq!(cri.run("a", &[], Duration::MAX, 5).await, Ok(None));
}

#[tokio::test]
async fn only_a_bad_name_is_refused_and_the_sandbox_image_is_pinned() {
    let (mock, cri) = Mock::new();
    mock.listen();
    mock.on(|_: PullImageRequest| Err((3, "bad manifest")));
    assert!(matches!(cri.pull("UPPER", None).await, Err(Error::Refused(_))));
    assert_eq!(cri.pull("app", None).await, Err(Error::Failed("bad manifest".into())));
    let images = ["pause:1", "app:1"]
        .map(|name| Image { repo_tags: vec![format!("docker.io/library/{name}")], ..Image::default() });
    mock.on(move |_: ListImagesRequest| Ok(ListImagesResponse { images: images.to_vec() }));
    let info = Map::from([("config".into(), r#"{"sandboxImage":"pause:1"}"#.into())]);
    mock.on(move |_: StatusRequest| Ok(StatusResponse { info: info.clone(), ..StatusResponse::default() }));
    assert_eq!(cri.list().await.unwrap().iter().map(|image| image.pinned).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_frame_is_read_back_whole_or_not_at_all() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let stdout = (0..random.usize(..300)).map(|_| random.u8(..)).collect();
        let message = ExecSyncResponse { stdout, stderr: Vec::new(), exit_code: random.i32(..) };
        let framed = setpoint_grpc::frame(&message);
        assert_eq!(setpoint_grpc::unframe(&framed), Some(message));
        assert_eq!(setpoint_grpc::unframe::<ExecSyncResponse>(&framed[..random.usize(..framed.len())]), None);
    }
}
