//! Runs a third party's CNI plugins for the embedded runtime.

mod capabilities;

use std::fs;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use setpoint_runtime::{PodId, SandboxSpec};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::POD_INTERFACE;
use super::error::{Error, Step, blocking, if_present};
use super::veth::link_name;

/// The folder, in our own, with a [`Record`] for each sandbox.
pub(super) const RECORDS: &str = "cni-sandboxes";
const PATIENCE: Duration = Duration::from_secs(60);
/// The most that is kept of what a plugin prints on each stream.
const MOST_OUTPUT: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Plugins {
    pub(super) config_folder: PathBuf,
    pub(super) program_folders: Vec<PathBuf>,
    pub(super) records: PathBuf,
    /// Whether host ports are left to the plugins.
    pub(super) open_host_ports: bool,
}

/// A network's plugins, in the order in which they run.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chain {
    name: String,
    #[serde(default)]
    cni_version: String,
    plugins: Vec<Map<String, Value>>,
}

/// All that it takes to undo an ADD, even after the configuration has changed.
#[derive(Serialize, Deserialize)]
struct Record {
    sandbox: String,
    pod: PodId,
    /// Not kept, since the path may later name another pod's namespace. Empty if it is gone.
    #[serde(skip)]
    namespace: PathBuf,
    chain: Chain,
    result: Option<Value>,
}

impl Plugins {
    /// Whether there is a configuration whose programs are all installed. It blocks.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.chain().map(drop)
    }

    pub(super) async fn add(&self, sandbox: &str, spec: &SandboxSpec, namespace: &Path) -> Result<Vec<IpAddr>, Error> {
        let this = self.clone();
        let mut chain = blocking(move || this.chain()).await?;
        capabilities::fill(&mut chain.plugins, spec, self.open_host_ports).step("read the pod's annotations")?;
        let mut record =
            Record { sandbox: sandbox.into(), pod: spec.pod.clone(), namespace: namespace.into(), chain, result: None };
        let added = self.run_chain(&mut record).await;
        if added.is_err()
            && let Err(error) = self.undo(&record).await
        {
            tracing::warn!(sandbox, %error, "a pod's interface was left half made");
        }
        added
    }

    async fn run_chain(&self, record: &mut Record) -> Result<Vec<IpAddr>, Error> {
        self.save(record).await?;
        for plugin in record.chain.plugins.clone() {
            let printed = self.call("ADD", plugin.clone(), record).await?;
            let result = serde_json::from_slice(&printed).map_err(io::Error::other);
            record.result = Some(result.step(format_args!("read the result of the CNI plugin {}", type_of(&plugin)))?);
        }
        self.save(record).await?;
        let addresses = record.result.as_ref().map(addresses_in).filter(|addresses| !addresses.is_empty());
        let addresses = addresses.ok_or_else(|| io::Error::other("its plugins gave no address"));
        addresses.step(format_args!("join the CNI network {}", record.chain.name))
    }

    pub(super) async fn delete(&self, sandbox: &str, namespace: &Path) -> Result<(), Error> {
        self.undo_at(&self.record_path(sandbox), namespace).await
    }

    pub(super) async fn retain(&self, sandboxes: &[String]) -> Result<(), Error> {
        let (kept, records) =
            (sandboxes.iter().map(|it| self.record_path(it)).collect::<Vec<_>>(), self.records.clone());
        for path in blocking(move || files(&records).step(format_args!("read {}", records.display()))).await? {
            // A plugin's own daemon may be a pod that has yet to start, so its failure must not stop the node.
            if !kept.contains(&path)
                && let Err(error) = self.undo_at(&path, Path::new("")).await
            {
                tracing::warn!(%error, "a lost pod's interface stays until the next start");
            }
        }
        Ok(())
    }

    async fn undo_at(&self, path: &Path, namespace: &Path) -> Result<(), Error> {
        let read = if_present(tokio::fs::read(path).await).step(format_args!("read {}", path.display()))?;
        match read.map(|bytes| serde_json::from_slice(&bytes)) {
            None => Ok(()),
            Some(Ok(record)) => self.undo(&Record { namespace: namespace.into(), ..record }).await,
            Some(Err(error)) => {
                tracing::warn!(path = %path.display(), %error, "dropping a damaged record of a pod's interface");
                tokio::fs::remove_file(path).await.step(format_args!("delete {}", path.display()))
            }
        }
    }

    async fn undo(&self, record: &Record) -> Result<(), Error> {
        let mut outcome = Ok(());
        // One that fails must not keep an earlier one from freeing the address.
        for plugin in record.chain.plugins.iter().rev() {
            outcome = outcome.and(self.call("DEL", plugin.clone(), record).await.map(drop));
        }
        outcome?;
        let path = self.record_path(&record.sandbox);
        if_present(tokio::fs::remove_file(&path).await).map(drop).step(format_args!("delete {}", path.display()))
    }

    async fn save(&self, record: &Record) -> Result<(), Error> {
        let (records, path, bytes) =
            (self.records.clone(), self.record_path(&record.sandbox), serde_json::to_vec(record));
        blocking(move || {
            let unfinished = path.with_extension("new");
            let written = fs::create_dir_all(records).and_then(|()| fs::write(&unfinished, bytes?));
            written.and_then(|()| fs::rename(unfinished, &path)).step(format_args!("write {}", path.display()))
        })
        .await
    }

    fn record_path(&self, sandbox: &str) -> PathBuf {
        self.records.join(link_name(sandbox))
    }

    /// Runs one plugin, and returns what it printed.
    async fn call(&self, command: &str, mut plugin: Map<String, Value>, record: &Record) -> Result<Vec<u8>, Error> {
        let Record { sandbox, pod: PodId { namespace, name, uid }, chain, result, .. } = record;
        let type_ = type_of(&plugin).to_owned();
        plugin.insert("name".into(), chain.name.as_str().into());
        plugin.insert("cniVersion".into(), chain.cni_version.as_str().into());
        plugin.extend(result.clone().map(|result| ("prevResult".into(), result)));
        let arguments = format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID={uid};\
             K8S_POD_INFRA_CONTAINER_ID={sandbox}"
        );
        let run = async {
            let (this, type_, namespace) = (self.clone(), type_.clone(), record.namespace.clone());
            let look = move || (this.program(&type_), if namespace.exists() { namespace } else { PathBuf::new() });
            let (program, namespace) = tokio::task::spawn_blocking(look).await?;
            let mut program = tokio::process::Command::new(program?);
            program.env("CNI_COMMAND", command).env("CNI_CONTAINERID", sandbox).env("CNI_NETNS", namespace);
            program.env("CNI_IFNAME", POD_INTERFACE).env("CNI_ARGS", arguments);
            program.env("CNI_PATH", std::env::join_paths(&self.program_folders).map_err(io::Error::other)?);
            let late = |_| io::Error::other(format!("it did not end within {PATIENCE:?}"));
            tokio::time::timeout(PATIENCE, output_of(program, &serde_json::to_vec(&plugin)?)).await.map_err(late)?
        };
        run.await.step(format_args!("run {command} of the CNI plugin {type_}"))
    }

    /// The configuration whose file sorts first, as in other runtimes.
    fn chain(&self) -> Result<Chain, Error> {
        let first = configurations(&self.config_folder)
            .and_then(|files| files.into_iter().next().ok_or_else(|| io::Error::other("there is none")))
            .step(format_args!("find a CNI configuration in {}", self.config_folder.display()))?;
        let load = || {
            let chain = parse(&fs::read(&first)?)?;
            chain.plugins.iter().try_for_each(|plugin| self.program(type_of(plugin)).map(drop))?;
            Ok(chain)
        };
        load().step(format_args!("use the CNI configuration {}", first.display()))
    }

    fn program(&self, type_: &str) -> io::Result<PathBuf> {
        let found = self.program_folders.iter().map(|folder| folder.join(type_)).find(|path| path.is_file());
        let missing = || io::Error::other(format!("the plugin {type_:?} is not in {:?}", self.program_folders));
        found.filter(|_| !type_.contains('/')).ok_or_else(missing)
    }
}

/// The CNI configuration files in a folder, by name.
pub(super) fn configurations(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = files(folder)?;
    files.retain(|file| file.extension().is_some_and(|it| it == "conflist" || it == "conf" || it == "json"));
    Ok(files)
}

fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Reads a list of plugins, or a single plugin's configuration.
fn parse(text: &[u8]) -> io::Result<Chain> {
    let mut top: Map<String, Value> = serde_json::from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text))?;
    if !top.contains_key("plugins") {
        top.insert("plugins".into(), vec![Value::Object(top.clone())].into());
    }
    let chain: Chain = serde_json::from_value(top.into())?;
    if chain.plugins.is_empty() || chain.plugins.iter().any(|plugin| type_of(plugin).is_empty()) {
        return Err(io::Error::other("it needs at least one plugin, and a type for each"));
    }
    Ok(chain)
}

fn type_of(plugin: &Map<String, Value>) -> &str {
    plugin.get("type").and_then(Value::as_str).unwrap_or_default()
}

/// The pod's first address of each family, in a result of any version.
fn addresses_in(result: &Value) -> Vec<IpAddr> {
    let is_the_pods = |entry: &&Value| {
        let interface = entry["interface"].as_u64().and_then(|index| result["interfaces"].get(index as usize));
        interface.is_none_or(|interface| interface["name"] == POD_INTERFACE)
    };
    let listed = result["ips"].as_array().into_iter().flatten().filter(is_the_pods).map(|entry| &entry["address"]);
    let mut addresses: Vec<IpAddr> = Vec::new();
    for text in listed.chain([&result["ip4"]["ip"], &result["ip6"]["ip"]]).filter_map(Value::as_str) {
        let address = text.parse::<IpNet>().ok().map(|address| address.addr());
        addresses.extend(address.filter(|new| addresses.iter().all(|old| old.is_ipv4() != new.is_ipv4())));
    }
    addresses
}

async fn output_of(mut program: tokio::process::Command, input: &[u8]) -> io::Result<Vec<u8>> {
    let piped = program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.kill_on_drop(true).spawn()?;
    let stdin = child.stdin.take();
    // A plugin that ends without reading says why in its output.
    let feed = async { stdin?.write_all(input).await.ok() };
    let (_, printed, complaints) = tokio::join!(feed, read(child.stdout.take()), read(child.stderr.take()));
    let (status, printed, complaints) = (child.wait().await?, printed?, complaints?);
    if status.success() {
        return Ok(printed);
    }
    let error: Value = serde_json::from_slice(&printed).unwrap_or_default();
    let said: Vec<_> = [&error["msg"], &error["details"]].into_iter().filter_map(Value::as_str).collect();
    let said = if said.is_empty() { String::from_utf8_lossy(&complaints).into_owned() } else { said.join("; ") };
    Err(io::Error::other(format!("{} ({status})", said.trim().chars().take(1000).collect::<String>())))
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        (&mut stream).take(MOST_OUTPUT).read_to_end(&mut bytes).await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests;
