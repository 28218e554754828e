//! A user's first session, with the real binary and a real kubectl.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::{Cluster, build};
use crate::{Result, in_workspace, output};

const IMAGE: &str = "get deployment/checkout -o=jsonpath={.spec.template.spec.containers[0].image}";
const ROLLOUT: &str = "rollout status deployment/checkout --timeout=60s";
const SETTLED_PODS: &str = "get pods --selector=app=storefront -o=name";

pub(crate) fn run(binary: Option<PathBuf>) -> Result {
    let binary = binary.map_or_else(|| build(&[]), Ok)?;
    let folder = tempfile::tempdir()?;
    let kubectl = |line: &str| kubectl(folder.path(), line);

    let cluster = Cluster::start(&binary, folder.path(), &[])?;
    expect(&kubectl("apply --filename=.")?, "deployment.apps/checkout created")?;
    for name in ["checkout", "storefront"] {
        kubectl(&ROLLOUT.replace("checkout", name))?;
    }
    expect(&kubectl("get nodes -o=wide")?, "simulated")?;
    expect(&kubectl("get deployment/storefront")?, "3/3")?;

    let first_image = kubectl(IMAGE)?;
    kubectl("set image deployment/checkout checkout=shop/checkout:2.0.0")?;
    kubectl(ROLLOUT)?;
    expect(&kubectl(IMAGE)?, "shop/checkout:2.0.0")?;
    kubectl("rollout undo deployment/checkout")?;
    kubectl(ROLLOUT)?;
    expect(&kubectl(IMAGE)?, &first_image)?;

    let pods = kubectl(SETTLED_PODS)?;
    kubectl("scale deployment/checkout --replicas=5")?;
    println!("$ kill -9");
    drop(cluster);
    let cluster = Cluster::start(&binary, folder.path(), &[])?;
    kubectl(ROLLOUT)?;
    expect(&kubectl("get deployment/checkout")?, "5/5")?;
    if kubectl(SETTLED_PODS)? != pods || pods.lines().count() != 3 {
        return Err("the storefront does not have the same three pods after the restart".into());
    }

    // `up --apply` and kubectl each recognise what the other has applied.
    drop(cluster);
    let _cluster = Cluster::start(&binary, folder.path(), &["--apply=.".into()])?;
    expect(&kubectl("get deployment/checkout")?, "2/2")?;
    kubectl("apply --filename=.")?.lines().try_for_each(|line| expect(line, " unchanged"))?;

    kubectl("delete deployment/checkout --cascade=foreground --timeout=60s")?;
    expect_nothing(&kubectl("get replicasets,pods --selector=app=checkout -o=name")?)?;
    kubectl("delete namespace/shop --timeout=60s")?;
    expect_nothing(&kubectl("get deployments,replicasets,pods,services,configmaps -o=name")?)?;
    println!("kubectl: every step passed");
    Ok(())
}

fn kubectl(folder: &Path, line: &str) -> Result<String> {
    println!("$ kubectl {line}");
    let mut command = Command::new("kubectl");
    command.arg("--kubeconfig").arg(folder.join("data/kubeconfig")).arg("--cache-dir").arg(folder.join("cache"));
    let text =
        output(command.arg("--namespace=shop").args(line.split(' ')).current_dir(in_workspace("examples/shop")))?;
    text.lines().for_each(|line| println!("{line}"));
    Ok(text)
}

fn expect(text: &str, wanted: &str) -> Result {
    if text.contains(wanted) { Ok(()) } else { Err(format!("expected {wanted:?} in {text:?}").into()) }
}

fn expect_nothing(text: &str) -> Result {
    if text.is_empty() { Ok(()) } else { Err(format!("these should be gone: {text:?}").into()) }
}
