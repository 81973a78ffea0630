use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use super::{print, service};
use crate::config::presets;
use crate::root_config::{DEFAULT_FILE, Reading};
use crate::sources::Source;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The folder to write into [default: the current one]
    dir: Option<PathBuf>,
    /// What to start from
    #[arg(long, value_name = "NAME", default_value = "sql", value_parser = PossibleValuesParser::new(presets::names()))]
    preset: String,
}

impl Arguments {
    /// Gives the file to write, where `named` is that of `-c`.
    pub fn file(&self, named: Option<PathBuf>) -> PathBuf {
        self.dir.clone().unwrap_or_default().join(named.unwrap_or_else(|| DEFAULT_FILE.into()))
    }
}

pub(super) fn run(Arguments { preset, .. }: Arguments, config: &Path) -> Result<()> {
    ensure!(
        !config.exists(),
        "{} exists already: this folder is set up, and is left as it is",
        config.display()
    );
    write_preset(presets::files(&preset), config)?;
    let is_service = service::runs_with(config);
    let program = if is_service { service::PROGRAM.into() } else { print::program() };
    let is_found = config == Path::new(DEFAULT_FILE) || is_service && config.ends_with(DEFAULT_FILE);
    let flag = if is_found {
        String::new()
    } else {
        format!(" -c {}", print::shell_word(&config.to_string_lossy()))
    };
    print::line(format!("Wrote {}. Point its source at your system, then:\n", config.display()));
    print::line(format!("  {program} check{flag}"));
    let written = Reading::of(config).config.into_iter().flat_map(|config| config.sources);
    for (name, _) in written.filter(|(_, source)| matches!(source, Source::Sql(_))) {
        print::line(format!("  {program} outbox install {name}{flag}"));
    }
    match is_service && is_found {
        true => print::line("  sudo systemctl enable --now feedweir"),
        false => print::line(format!("  {program} run{flag}")),
    }
    Ok(())
}

/// Writes a preset's files, or nothing at all if any of them exists already.
pub(super) fn write_preset(files: Vec<(&str, String)>, config: &Path) -> Result<()> {
    let path =
        |name: &str| if name == DEFAULT_FILE { config.to_owned() } else { config.with_file_name(name) };
    for path in files.iter().map(|(name, _)| path(name)) {
        ensure!(!path.exists(), "{} exists already, and is left as it is", path.display());
    }
    let plugins = config.with_file_name("plugins");
    std::fs::create_dir_all(&plugins).with_context(|| format!("cannot create {}", plugins.display()))?;
    for (name, text) in &files {
        // The configuration holds tokens.
        let mode = if name.ends_with(".toml") { 0o600 } else { 0o644 };
        let folder =
            std::path::absolute(path(name)).and_then(|file| std::fs::create_dir_all(file.with_file_name("")));
        let file = folder.and_then(|()| {
            std::fs::OpenOptions::new().write(true).create_new(true).mode(mode).open(path(name))
        });
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path(name).display()))?;
    }
    Ok(())
}
