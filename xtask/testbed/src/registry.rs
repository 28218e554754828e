//! A registry on a host's loopback, with two images made of this machine's busybox.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::{Result, output, program};

/// Busybox, whose default command is a shell.
pub const IMAGE: &str = "127.0.0.1:5000/busybox:1";
/// The same, with a command that waits. A CRI runtime needs one for its sandboxes.
pub const PAUSE_IMAGE: &str = "127.0.0.1:5000/pause:1";

const OCI: &str = "application/vnd.oci.image";

/// Each tag or digest, as the end of a path, with its media type and content.
type Files = HashMap<String, (String, Vec<u8>)>;

/// Stops when it is dropped.
pub(crate) struct Registry(TcpListener);

impl Registry {
    /// Listens in the network of the process `pid`.
    pub(crate) fn start(pid: u32) -> Result<Self> {
        let (files, network) = (files()?, File::open(format!("/proc/{pid}/ns/net"))?);
        let binding = thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, 5000))
        });
        let listener = binding.join().map_err(|_| "the registry's thread panicked")??;
        let registry = Self(listener.try_clone()?);
        thread::spawn(move || {
            thread::scope(|scope| {
                for socket in listener.incoming().map_while(std::io::Result::ok) {
                    scope.spawn(|| answer(socket, &files));
                }
            });
        });
        Ok(registry)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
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
    let layer = add(&mut files, "layer.v1.tar", layer()?);
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    for (name, command) in [("busybox", &["sh"][..]), ("pause", &["sleep", "365d"])] {
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": ["PATH=/bin"], "Cmd": command},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = add(&mut files, "config.v1+json", config.to_string().into());
        let kind = format!("{OCI}.manifest.v1+json");
        let manifest = json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]}).to_string();
        add(&mut files, "manifest.v1+json", manifest.clone().into());
        files.insert(format!("/v2/{name}/manifests/1"), (kind, manifest.into()));
    }
    Ok(files)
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
    // The name of a dynamic loader stands right after the headers.
    if content.windows(4).take(4096).any(|text| text == b"/ld-") {
        return Err(format!("{} is not statically linked; Debian's is in busybox-static", busybox.display()).into());
    }
    let header = |kind, mode, size: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header
    };
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp/", &[][..])?;
    archive.append_data(&mut header(EntryType::Regular, 0o755, content.len()), "bin/busybox", &content[..])?;
    for applet in output(Command::new(&busybox).arg("--list"))?.lines().filter(|applet| *applet != "busybox") {
        archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    Ok(archive.into_inner()?)
}

fn digest(content: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, content);
    hash.as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}
