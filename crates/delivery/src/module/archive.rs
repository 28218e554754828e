//! A module, packed so that the Job's script needs none of its names.
//!
//! ```text
//! repository/…                                     the files
//! repository/…                                     empty and unreadable, the commit's other files
//! repository/PATH/LAST_setpoint_override.tf.json   a link to the settings among the inputs
//! root                                             a link to repository/PATH
//! ```

use std::io;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use setpoint_source::Module;
use tar::{Builder, EntryType, Header};

use super::inputs::LARGEST;

const LOCAL_STATE: &str = "terraform.tfstate";

#[derive(Debug, thiserror::Error)]
pub(super) enum PackError {
    #[error("cannot pack the module: {0}")]
    Io(#[from] io::Error),
    #[error("the module takes {0} KiB when compressed, and the limit is 1024; its largest file is {1}")]
    TooLarge(usize, String),
    #[error("the module has a {LOCAL_STATE}; move that state into the cluster, and remove the file")]
    LocalState,
}

pub(super) fn pack(module: &Module) -> Result<Vec<u8>, PackError> {
    if module.files.contains_key(&module.folder.join(LOCAL_STATE)) {
        return Err(PackError::LocalState);
    }
    let packed = write(module)?;
    let largest = module.files.iter().max_by_key(|(_, file)| file.content.len()).filter(|_| packed.len() > LARGEST);
    match largest {
        Some((path, _)) => Err(PackError::TooLarge(packed.len().div_ceil(1024), path.display().to_string())),
        None => Ok(packed),
    }
}

fn write(module: &Module) -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let top = Path::new("repository");
    for (path, file) in &module.files {
        let mut header = header(EntryType::Regular, if file.is_executable { 0o755 } else { 0o644 }, file.content.len());
        archive.append_data(&mut header, top.join(path), &file.content[..])?;
    }
    // To tofu a file that is not there is often no error, but a resource to destroy.
    for path in &module.others {
        archive.append_data(&mut header(EntryType::Regular, 0, 0), top.join(path), io::empty())?;
    }
    // Of several override files the last wins, so this one's name continues that of the module's last file.
    let mut settings = top.join(module.configuration().last().ok_or(io::ErrorKind::NotFound)?).into_os_string();
    settings.push("_setpoint_override.tf.json");
    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), settings, "/inputs/settings.json")?;
    archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), "root", top.join(&module.folder))?;
    archive.into_inner()?.finish()
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;
    use setpoint_source::ModuleFile;

    use super::*;

    #[test]
    fn a_module_that_fits_no_secret_or_brings_a_state_is_refused() {
        let mut content = vec![0; LARGEST];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let files = [("main.tf".into(), ModuleFile { content, is_executable: false })].into();
        let mut module = Module { folder: "".into(), files, others: Vec::new() };
        assert!(matches!(pack(&module), Err(PackError::TooLarge(1025.., largest)) if largest == "main.tf"));
        module.files.insert(LOCAL_STATE.into(), ModuleFile { content: Vec::new(), is_executable: false });
        assert!(matches!(pack(&module), Err(PackError::LocalState)));
    }

    #[test]
    fn the_settings_come_after_each_override_of_the_module() {
        let file = |name: &str| (name.into(), ModuleFile { content: Vec::new(), is_executable: name.ends_with("sh") });
        let files = ["a/main.tf", "a/ü_override.tf", "a/üü.sh", "b/üüü.tf"].map(file).into();
        let packed = pack(&Module { folder: "a".into(), files, others: vec!["c/other".into()] }).unwrap();
        let mut archive = tar::Archive::new(GzDecoder::new(&packed[..]));
        let listed = archive.entries().unwrap().map(Result::unwrap).map(|entry| {
            let target = entry.link_name().unwrap().unwrap_or_default();
            format!("{:o} {} {}", entry.header().mode().unwrap(), entry.path().unwrap().display(), target.display())
        });
        let expected = [
            "644 repository/a/main.tf ",
            "644 repository/a/ü_override.tf ",
            "755 repository/a/üü.sh ",
            "644 repository/b/üüü.tf ",
            "0 repository/c/other ",
            "777 repository/a/ü_override.tf_setpoint_override.tf.json /inputs/settings.json",
            "777 root repository/a",
        ];
        assert_eq!(Vec::from_iter(listed), expected);
    }
}
