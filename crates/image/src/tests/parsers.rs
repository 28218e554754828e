use serde_json::{Value, json};

use super::damaged;
use crate::Reference;
use crate::digest::Digest;
use crate::documents::{Document, configuration};
use crate::platform::Processor;

#[test]
fn a_name_gets_docker_hubs_defaults() {
    let digest = Digest::of(b"");
    let cases = [
        ("nginx", "docker.io/library/nginx:latest"),
        ("index.docker.io/nginx:1.2_b-c", "docker.io/library/nginx:1.2_b-c"),
        ("team/a__b--c.d", "docker.io/team/a__b--c.d:latest"),
        ("localhost:5000", "docker.io/library/localhost:5000"),
        ("localhost/app", "localhost/app:latest"),
        ("[::1]:5000/a/b/c:V1", "[::1]:5000/a/b/c:V1"),
        (&format!("quay.io/app:1@{digest}"), &format!("quay.io/app@{digest}")),
    ];
    for (name, full) in cases {
        assert_eq!(name.parse::<Reference>().unwrap().to_string(), full);
    }
    assert_eq!("nginx".parse::<Reference>().unwrap().server(), "registry-1.docker.io");
}

#[test]
fn a_bad_name_is_refused_with_its_cause() {
    let cases = [
        ("", "each part"),
        ("Nginx", "lower case"),
        (" nginx", "each part"),
        ("a/../b", "each part"),
        ("../b", "registry"),
        ("a..b", "each part"),
        ("a?b=c", "each part"),
        ("host:99999/a", "registry"),
        ("https://host/a", "registry"),
        ("a:", "tag"),
        ("a:.b", "tag"),
        ("a@sha256:abc", "digest"),
        (&"a".repeat(256), "255"),
    ];
    for (name, cause) in cases {
        let error = name.parse::<Reference>().unwrap_err().to_string();
        assert!(error.contains(cause), "{name}: {error}");
    }
}

#[test]
fn whatever_name_is_accepted_is_stable_and_stays_a_path_in_a_url() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let name = damaged(b"[::1]:50/a.b/c_d:e-f", &mut random);
        let Ok(name) = String::from_utf8_lossy(&name).parse::<Reference>() else { continue };
        assert_eq!(name.to_string().parse(), Ok(name.clone()));
        let path = format!("/v2/{}/manifests/{}", name.repository, name.version.as_str());
        let url: http::Uri = format!("https://{}{path}", name.server()).parse().unwrap();
        assert!(url.path() == path && !path.contains("/."), "{url}");
    }
}

fn index(platforms: &[&str]) -> Value {
    let entry = |name: &&str| {
        let parts: Vec<_> = name.split('/').chain([""]).collect();
        let platform = json!({"os": parts[0], "architecture": parts[1], "variant": parts[2]});
        json!({"digest": Digest::of(name.as_bytes()), "size": 1, "platform": platform})
    };
    json!({"schemaVersion": 2, "manifests": platforms.iter().map(entry).collect::<Vec<_>>()})
}

#[test]
fn an_index_gives_the_best_image_that_the_processor_runs() {
    let all = ["unknown/unknown", "windows/amd64", "linux/386", "linux/amd64/v3", "linux/amd64", "linux/arm/v6"];
    let all = index(&[&all[..], &["linux/arm/v7", "linux/arm64/v8"]].concat()).to_string();
    for (processor, best) in [("x86_64", "linux/amd64"), ("aarch64", "linux/arm64/v8"), ("arm", "linux/arm/v7")] {
        let chosen = Document::parse(all.as_bytes(), Processor(processor));
        assert!(matches!(chosen, Ok(Document::Index(entry)) if entry.digest == Digest::of(best.as_bytes())));
    }
}

#[test]
fn a_document_that_cannot_be_used_is_refused_with_its_cause() {
    let blob = |kind: &str| json!({"mediaType": kind, "digest": Digest::of(b""), "size": 0});
    let config = blob("application/vnd.docker.container.image.v1+json");
    let cases = [
        (index(&["linux/s390x"]), "no match for platform linux/amd64 among [linux/s390x]"),
        (json!({"schemaVersion": 1}), "schema version 1"),
        (json!({"schemaVersion": 2, "manifests": [], "config": config}), "either an index or an image"),
        (json!({"schemaVersion": 2, "config": blob("application/vnd.cncf.helm.config.v1+json")}), "helm"),
        (json!({"schemaVersion": 2, "config": config, "layers": vec![blob(""); 257]}), "limit is 256"),
        (json!({"schemaVersion": 2, "config": config, "layers": [blob("tar+encrypted")]}), "encrypted"),
        (json!({"schemaVersion": 2, "config": {"digest": "sha256:../x", "size": 0}}), "not a sha256"),
    ];
    for (document, cause) in cases {
        let error = Document::parse(document.to_string().as_bytes(), Processor("x86_64")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (text, cause) in [(r#"{"os":"windows","rootfs":{}}"#, "not for Linux"), (r#"{"rootfs":{}}"#, "has 1 layers")] {
        assert!(configuration(text.as_bytes(), 1).unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_configurations_names_may_be_in_any_case() {
    let run = json!({"entrypoint": ["a"], "Cmd": ["b"], "workingDir": "/c", "StopSignal": "3", "ENV": null});
    let (config, _) = configuration(json!({"config": run, "rootfs": {}}).to_string().as_bytes(), 0).unwrap();
    assert_eq!(
        [&config.entrypoint[0], &config.cmd[0], &config.working_dir, &config.stop_signal],
        ["a", "b", "/c", "3"]
    );
}
