//! Embeds the files in `workflows/`, so that shipping one more needs no code.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=workflows");
    embed("workflows", "shipped.rs")?;
    embed("workflows/scenarios", "scenarios.rs")
}

fn yaml_files(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            found.push(path);
        } else if path.is_dir() && !path.ends_with("scenarios") && !path.ends_with("examples") {
            yaml_files(&path, found)?;
        }
    }
    Ok(())
}

/// Writes a table of the YAML files under the folder: each one's name, its text, and whether it is in a folder `internal`.
fn embed(folder: &str, output: &str) -> io::Result<()> {
    let mut files = Vec::new();
    yaml_files(folder.as_ref(), &mut files)?;
    files.sort();
    let mut table = String::from("&[");
    for file in files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let is_internal = file.parent().is_some_and(|folder| folder.ends_with("internal"));
        table += &format!("({name:?}, include_str!({:?}), {is_internal}),", std::path::absolute(&file)?);
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join(output), table + "]")
}
