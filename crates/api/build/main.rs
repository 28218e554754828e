//! Turns the tables in `schema/` into Rust: a struct for each type, and the static facts of `table`.

mod records;
mod resources;
mod structs;
mod types;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let folder = Path::new("schema/kubernetes-1.34");
    println!("cargo::rerun-if-changed={}", folder.display());
    let read = |name: &str| fs::read_to_string(folder.join(name));
    let (types, resources, keys) = (read("types.txt")?, read("resources.txt")?, read("etcd-keys.txt")?);
    let (types, resources, keys) = (records::parse(&types)?, records::parse(&resources)?, records::parse(&keys)?);

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("structs.rs"), structs::generate(&types)?)?;
    fs::write(out.join("table.rs"), types::generate(&types)? + &resources::generate(&resources, &keys)?)?;
    Ok(())
}
