use setpoint_apiserver::Settings;

use super::*;

fn read(line: &str) -> Result<(CommandLine, Vec<String>), FlagError> {
    parse(["setpoint"].into_iter().chain(line.split(' ')).map(OsString::from))
}

fn up(flags: &str) -> Up {
    let Command::Up(up) = read(format!("up {flags}").trim()).unwrap().0.command else { panic!("{flags}") };
    *up
}

#[test]
fn the_definition_is_consistent() {
    definition().debug_assert();
}

#[test]
fn defaults_are_those_of_the_roles() {
    let up = up("--runtime=simulated");
    assert_eq!(
        format!("{:?}", up.controllers.config().unwrap()),
        format!("{:?}", setpoint_controllers::Config::default())
    );
    assert_eq!(format!("{:?}", up.server.settings()), format!("{:?}", Settings::default()));
}

#[test]
fn booleans_read_as_in_go_and_the_last_wins() {
    let cases = [
        ("--anonymous-auth", true),
        ("--anonymous-auth=false", false),
        ("--anonymous-auth=0", false),
        ("--anonymous-auth=F --anonymous-auth=True", true),
    ];
    for (flags, expected) in cases {
        assert_eq!(up(flags).server.authentication.anonymous_auth.unwrap_or(true), expected, "{flags}");
    }
}

#[test]
fn lists_add_up() {
    assert_eq!(up("--tls-san=a,b --tls-san c").server.tls_san, ["a", "b", "c"]);
}

#[test]
fn flags_that_ask_for_what_happens_anyway_pass_in_silence() {
    for line in [
        "up --authorization-mode=Node,RBAC --leader-elect=false --use-service-account-credentials --controllers=*",
        "apiserver --enable-admission-plugins=NamespaceLifecycle --etcd-servers=",
        "scheduler --kubeconfig=k --secure-port=0 --leader-elect=false --kube-api-qps -1",
        "controllers --kubeconfig=k --secure-port=1 --bind-address=::1 --client-ca-file=a --authentication-skip-lookup",
    ] {
        assert_eq!(read(line).unwrap().1, [""; 0], "{line}");
    }
}

#[test]
fn flags_that_have_no_effect_are_warned_about_by_name() {
    let cases = [
        ("up --authorization-mode=RBAC", "--authorization-mode lacks Node"),
        ("up --peer-advertise-ip=a --peer-ca-file b", "--peer-ca-file, --peer-advertise-ip:"),
        ("up --nodes=2 --kubelet-port=1", "ignoring --kubelet-port:"),
        ("up --use-service-account-credentials=false", "--use-service-account-credentials=false:"),
        ("controllers --kubeconfig=k --controllers *,attachdetach,-route", "--controllers=attachdetach:"),
        ("scheduler --kubeconfig=k --profiling --logging-format=text", "--profiling=true:"),
        ("up --concurrent-gc-syncs=50", "--concurrent-gc-syncs:"),
        ("scheduler --kubeconfig=k --bind-address=::1 --client-ca-file=a", "--bind-address, --client-ca-file:"),
        ("scheduler --kubeconfig=k --secure-port=1 --authorization-kubeconfig=k", "--authorization-kubeconfig:"),
    ];
    for (line, expected) in cases {
        let warnings = read(line).unwrap().1;
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{line}: {warnings:?}");
    }
}

#[test]
fn a_control_plane_as_kubeadm_sets_it_up_is_warned_only_of_what_is_not_built() {
    let built = "--secure-port=6443 --advertise-address=192.0.2.10 --tls-cert-file=c --tls-private-key-file=k \
        --service-account-key-file=k --service-account-signing-key-file=k --service-account-issuer=i \
        --client-ca-file=a --service-cluster-ip-range=10.96.0.0/16 --allow-privileged=true \
        --enable-admission-plugins=NodeRestriction --authorization-mode=Node,RBAC --requestheader-client-ca-file=a \
        --requestheader-allowed-names=n --requestheader-username-headers=u --requestheader-group-headers=g \
        --requestheader-extra-headers-prefix=x --proxy-client-cert-file=c --proxy-client-key-file=k \
        --kubelet-client-certificate=c --kubelet-client-key=k --kubelet-preferred-address-types=InternalIP";
    let unbuilt = "--external-hostname=h";
    let warnings = read(&format!("apiserver {built} {unbuilt}")).unwrap().1.concat();
    for (flags, is_warned_of) in [(built, false), (unbuilt, true)] {
        for (flag, _) in flags.split(' ').filter_map(|flag| flag.split_once('=')) {
            assert_eq!(warnings.contains(flag), is_warned_of, "{flag}: {warnings}");
        }
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let cases = [
        ("up --etcd-servers-overrides=/events#http://127.0.0.1:1", "--etcd-servers-overrides"),
        ("up --authorization-mode=RBAC --authorization-config=c", "--authorization-config"),
        ("up --authorization-policy-file=p", "--authorization-policy-file"),
        ("up --admission-control=PodSecurity", "--admission-control"),
        ("controllers --kubeconfig=k --controllers=*,-garbage", "--controllers names \"garbage\""),
        ("scheduler --kubeconfig=k --leader-elect-lease-duration=10s", "--leader-elect-lease-duration must be longer"),
        ("scheduler --kubeconfig=k --leader-elect-retry-period=1m", "--leader-elect-renew-deadline must be longer"),
        ("scheduler --kubeconfig=k --leader-elect-resource-lock=endpoints", "--leader-elect-resource-lock"),
        ("scheduler --kubeconfig=k --leader-elect-resource-name=a/b", "--leader-elect-resource-name"),
        ("up --runtime=docker", "'docker'"),
        ("up --runtime=cri --nodes=2", "--nodes"),
        ("node --runtime=none", "--runtime=none"),
        ("node --token=abcdef.0123456789abcdef", "--ca-hash"),
        ("node --kubeconfig=k --server=https://a:1", "--server"),
        ("up --runtime=none --nodes=2", "--nodes"),
        ("up --nodes=0", "--nodes"),
        ("up --event-ttl=10", "--event-ttl"),
        ("up --anonymous-auth=no", "--anonymous-auth"),
        ("up --tls-cert-file=c", "--tls-private-key-file"),
        ("up --tls-cert-file=c --tls-private-key-file=k --tls-san=a", "--tls-san"),
        ("scheduler --kubeconfig=k --config=profiles.yaml", "--config"),
        ("scheduler --kubeconfig=k --data-dir=d", "--data-dir"),
        ("scheduler --kubeconfig=k --secure-port=1 --tls-cert-file=c", "--tls-private-key-file"),
        ("scheduler", "--kubeconfig"),
    ];
    for (line, expected) in cases {
        let message = read(line).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("\n  "), "{line}: {message}");
    }
}
