//! Lists the pages in `docs/`, so that a new page is doctested without being registered.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../docs");
    let mut source = String::new();
    for entry in fs::read_dir("../docs")? {
        let file_name = entry?.file_name();
        let Some(page) = file_name.to_str().and_then(|name| name.strip_suffix(".md")) else {
            continue;
        };
        if page == "fleet" {
            writeln!(source, r#"#[cfg(feature = "etcd")]"#)?;
        }
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/{page}.md")"#);
        writeln!(source, "#[doc = include_str!({path})]")?;
        writeln!(source, "mod {}_md {{}}", page.replace(['-', '.'], "_"))?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), source)?;
    Ok(())
}
