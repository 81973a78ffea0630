//! Makes a plugin's folder.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use super::starter::{self, languages};
use crate::cli::print;
use crate::config::{NAME_RULE, is_name};
use crate::model::Role;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to make; its last part is the plugin's name
    name: PathBuf,
    #[arg(long, value_name = "L", value_parser = PossibleValuesParser::new(languages()))]
    lang: String,
    #[arg(long, value_name = "K")]
    kind: Role,
}

pub(super) fn run(Arguments { name: dir, lang, kind }: &Arguments) -> Result<()> {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    ensure!(is_name(&name), "\"{name}\" {NAME_RULE}");
    let is_free = dir.read_dir().map_or(!dir.exists(), |mut files| files.next().is_none());
    ensure!(is_free, "{} exists already, and is left as it is", dir.display());

    for (path, text) in starter::files(&name, lang, *kind) {
        let path = dir.join(path);
        let written =
            std::fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let source = dir.join(super::build::Manifest::read(dir)?.source);
    let (program, dir) = (print::program(), print::shell_word(&dir.to_string_lossy()));
    print::line(format!("Made a {kind}. Edit {}, then:\n", source.display()));
    print::line(format!("  {program} plugin test {dir}\n  {program} plugin build {dir} --out plugins"));
    Ok(())
}
