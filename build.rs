//! Embeds the files in `workflows/`, so that shipping one more needs no code, and sizes the stack on Windows.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo:rerun-if-changed=workflows");
    ask_for_a_stack();
    embed("workflows", "shipped.rs")?;
    embed("workflows/scenarios", "scenarios.rs")
}

/// As much as Linux gives. Calls nest on the main thread, and Windows' 1 or 2 MB are too few for a debug build.
fn ask_for_a_stack() {
    const BYTES: u32 = 8 << 20;
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") == "windows" {
        let option = if target("ENV") == "msvc" { "/STACK:" } else { "-Wl,--stack," };
        println!("cargo:rustc-link-arg-bins={option}{BYTES}");
    }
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
