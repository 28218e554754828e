//! A registry on a host's loopback, with images made of this machine's busybox.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;

use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::{Result, in_network_of, output, program};

/// Busybox, whose default command is a shell.
pub const IMAGE: &str = "127.0.0.1:5000/busybox:1";
/// The same, with a command that waits. A CRI runtime needs one for its sandboxes.
pub const PAUSE_IMAGE: &str = "127.0.0.1:5000/pause:1";
/// This machine's, as images and Go name it.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

const OCI: &str = "application/vnd.oci.image";

/// Each tag or digest, as the end of a path, with its media type and content.
type Files = HashMap<String, (String, Vec<u8>)>;

/// Stops when it is dropped.
pub(crate) struct Registry {
    listener: TcpListener,
    files: Arc<RwLock<Files>>,
}

impl Registry {
    /// Listens in the network of the process `pid`.
    pub(crate) fn start(pid: u32) -> Result<Self> {
        let listener = in_network_of(pid, || TcpListener::bind((Ipv4Addr::LOCALHOST, 5000)))??;
        let files = Arc::new(RwLock::new(files()?));
        let registry = Self { listener: listener.try_clone()?, files: Arc::clone(&files) };
        thread::spawn(move || {
            thread::scope(|scope| {
                for socket in listener.incoming().map_while(std::io::Result::ok) {
                    scope.spawn(|| answer(socket, &files.read().unwrap_or_else(PoisonError::into_inner)));
                }
            });
        });
        Ok(registry)
    }

    pub(crate) fn add_image(&self, name: &str, programs: &[(&str, &Path)]) -> Result<String> {
        let mut archive = tar::Builder::new(Vec::new());
        let mut all = BTreeMap::new();
        for (path, program) in programs {
            all.extend(loader_of(program)?.map(|loader| (loader[1..].to_owned(), loader.into())));
            all.insert(path.to_string(), program.to_path_buf());
        }
        for (path, program) in all {
            let file = File::open(program)?;
            archive.append_data(&mut header(EntryType::Regular, 0o755, file.metadata()?.len()), path, file)?;
        }
        let files = &mut *self.files.write().unwrap_or_else(PoisonError::into_inner);
        let layers = [layer()?, archive.into_inner()?].map(|layer| add(files, "layer.v1.tar", layer));
        add_manifest(files, name, &layers, &["sh"]);
        Ok(format!("127.0.0.1:5000/{name}:1"))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn answer(mut socket: TcpStream, files: &Files) -> Result {
    let lines = BufReader::new(&socket).lines().map_while(std::io::Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let mut words = head.first().ok_or("no request")?.split([' ', '?']);
    let (method, path) = (words.next(), words.next().unwrap_or_default());
    let file = files.get(path).or_else(|| files.get(path.rsplit('/').next()?));
    let Some((kind, content)) = file else {
        return Ok(socket.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?);
    };
    let (length, digest) = (content.len(), digest(content));
    let headers = format!("Content-Type: {kind}\r\nContent-Length: {length}\r\nDocker-Content-Digest: {digest}");
    socket.write_all(format!("HTTP/1.1 200 OK\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())?;
    Ok(socket.write_all(if method == Some("HEAD") { &[] } else { content })?)
}

fn files() -> Result<Files> {
    let mut files = Files::from([("/v2/".into(), ("application/json".into(), b"{}".into()))]);
    let layers = [add(&mut files, "layer.v1.tar", layer()?)];
    add_manifest(&mut files, "busybox", &layers, &["sh"]);
    add_manifest(&mut files, "pause", &layers, &["sleep", "365d"]);
    Ok(files)
}

fn add_manifest(files: &mut Files, name: &str, layers: &[Value], command: &[&str]) {
    let config = json!({
        "os": "linux",
        "architecture": ARCHITECTURE,
        "config": {"Env": ["PATH=/bin"], "Cmd": command},
        "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| &layer["digest"]))},
    });
    let config = add(files, "config.v1+json", config.to_string().into());
    let kind = format!("{OCI}.manifest.v1+json");
    let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": layers}).to_string();
    add(files, "manifest.v1+json", manifest.clone().into());
    files.insert(format!("/v2/{name}/manifests/1"), (kind, manifest.into()));
}

/// Returns its descriptor.
fn add(files: &mut Files, kind: &str, content: Vec<u8>) -> Value {
    let (kind, digest) = (format!("{OCI}.{kind}"), digest(&content));
    let descriptor = json!({"mediaType": kind, "digest": digest, "size": content.len()});
    files.insert(digest, (kind, content));
    descriptor
}

fn layer() -> Result<Vec<u8>> {
    let busybox = program("busybox")?;
    let content = fs::read(&busybox)?;
    if loader_of(&busybox)?.is_some() {
        return Err(format!("{} is not statically linked; Debian's is in busybox-static", busybox.display()).into());
    }
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp/", &[][..])?;
    archive.append_data(&mut header(EntryType::Regular, 0o755, content.len() as u64), "bin/busybox", &content[..])?;
    for applet in output(Command::new(&busybox).arg("--list"))?.lines().filter(|applet| *applet != "busybox") {
        archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    Ok(archive.into_inner()?)
}

/// The path of a program's dynamic loader, which stands right after the headers.
fn loader_of(program: &Path) -> Result<Option<String>> {
    let mut start = Vec::new();
    File::open(program)
        .map_err(|cause| format!("{}: {cause}", program.display()))?
        .take(4096)
        .read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    let text = start.split('\0').find(|text| text.contains("/ld-"));
    Ok(text.and_then(|text| Some(text[text.rfind("/lib")?..].to_owned())))
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn digest(content: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, content);
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}
