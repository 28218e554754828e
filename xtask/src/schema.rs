//! Runs the generator of the schema tables, and compares what it writes with what is committed.

use std::fs;
use std::process::Command;

use crate::{Result, in_workspace, output};

pub(crate) fn run(check: bool) -> Result {
    let scratch = tempfile::tempdir()?;
    let mut generator = Command::new("python3");
    generator.args(["-B", "-m", "generator"]).arg(scratch.path()).current_dir(in_workspace("tools/schema-generator"));
    output(&mut generator)?;

    let release = fs::read_dir(scratch.path())?.next().ok_or("the generator wrote nothing")??;
    let committed = in_workspace("crates/api/schema").join(release.file_name());
    let mut tables = fs::read_dir(release.path())?.collect::<std::io::Result<Vec<_>>>()?;
    tables.sort_by_key(fs::DirEntry::file_name);
    let mut all_match = true;
    for table in tables {
        let (path, content) = (committed.join(table.file_name()), fs::read(table.path())?);
        // Writing a table, even with the same bytes, rebuilds the whole workspace.
        let state = if fs::read(&path).is_ok_and(|old| old == content) {
            "up to date"
        } else if check {
            all_match = false;
            "differs"
        } else {
            fs::create_dir_all(&committed)?;
            fs::write(&path, content)?;
            "written"
        };
        println!("{}: {state}", path.display());
    }
    if all_match { Ok(()) } else { Err("the tables are not those of this release\n  Run `cargo xtask schema`.".into()) }
}
