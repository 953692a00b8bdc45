//! Embeds the files in `workflows/`, so that shipping one more needs no code.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=workflows");
    embed("workflows", "shipped.rs")?;
    embed("workflows/scenarios", "scenarios.rs")
}

/// Writes a table of the name and text of each YAML file in the folder.
fn embed(folder: &str, output: &str) -> io::Result<()> {
    let mut files: Vec<PathBuf> = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    let mut table = String::from("&[");
    for file in files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        table += &format!("({name:?}, include_str!({:?})),", std::path::absolute(&file)?);
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join(output), table + "]")
}
