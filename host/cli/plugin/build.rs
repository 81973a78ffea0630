//! Builds a plugin's folder as its `plugin.toml` says.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::progress::Progress;
use crate::cli::{print, read_file, report};
use crate::config::{NAME_RULE, is_name};
use crate::model::Role;
use crate::plugins;
use crate::supervisor::Notifier;

pub(super) const MANIFEST: &str = "plugin.toml";
/// An editor saves in several steps, which take no longer than this.
const SETTLE_TIME: Duration = Duration::from_millis(200);
/// A change to these is no reason to build again.
const NOT_SOURCES: [&str; 6] =
    ["build", "target", "node_modules", "__pycache__", "README.md", super::cases::FILE];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The plugin's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Also put NAME.wasm here, such as into the router's plugin folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Build again whenever a file changes
    #[arg(long)]
    watch: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Manifest {
    pub name: String,
    pub kind: Role,
    /// The author edits this file.
    pub source: PathBuf,
    /// This shell script writes a module or a component to `$OUTPUT`.
    build: String,
    #[serde(default)]
    needs: Vec<Need>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Need {
    tool: String,
    /// This shell command succeeds if the tool is installed.
    check: String,
    install: String,
}

pub(super) fn run(Arguments { dir, out, watch }: &Arguments) -> Result<()> {
    let build = || {
        let written = Manifest::read(dir)?.build(dir, out.as_deref())?;
        print::line(format!("Wrote {}.", written.display()));
        Ok(())
    };
    if !watch {
        return build();
    }
    Manifest::read(dir)?;
    let mut notifier = Notifier::new();
    loop {
        let built_from = sources(dir);
        if let Err(error) = build() {
            report(&error);
        }
        print::line("Watching for changes; Ctrl-C stops.");
        let paths = Vec::from_iter(built_from.iter().map(|(path, _)| path.clone()));
        while sources(dir) == built_from {
            notifier.wait(&paths, || sources(dir) != built_from);
            std::thread::sleep(SETTLE_TIME);
        }
    }
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(MANIFEST);
        let file = path.display();
        ensure!(path.exists(), "there is no {file}: give a folder that `feedweir plugin new` made");
        let text = read_file(&path)?;
        let manifest: Self = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            anyhow::anyhow!("{file}:{line}: {}", error.message())
        })?;
        ensure!(is_name(&manifest.name), "{file}: \"{}\" {NAME_RULE}", manifest.name);
        Ok(manifest)
    }

    /// Returns the plugin's file, after building it again if a source file is newer.
    pub fn up_to_date(&self, dir: &Path) -> Result<PathBuf> {
        let file = self.file_in(dir);
        match file.metadata().and_then(|file| file.modified()) {
            Ok(built) if sources(dir).iter().all(|(_, modified)| *modified <= built) => Ok(file),
            _ => self.build(dir, None),
        }
    }

    fn build(&self, dir: &Path, out: Option<&Path>) -> Result<PathBuf> {
        for Need { tool, check, install } in &self.needs {
            let is_there = shell(dir, check).stdout(Stdio::null()).stderr(Stdio::null()).status()?.success();
            ensure!(is_there, "{tool} is missing. To install it: {install}");
        }
        let _progress = Progress::of(format!("Building {}", self.name));
        let scratch = tempfile::tempdir()?;
        let output = scratch.path().join("plugin.wasm");
        // Standard output is kept for what the command itself prints, which may be JSON.
        let status = shell(dir, &self.build).env("OUTPUT", &output).stdout(std::io::stderr()).status()?;
        let Self { name, kind, .. } = self;
        ensure!(status.success(), "the build of \"{name}\" failed ({status}), and nothing was replaced");
        let built = std::fs::read(&output).context("the build wrote nothing to $OUTPUT")?;
        let component =
            plugins::package(built, *kind).with_context(|| format!("the build gave no {kind}"))?;

        let mut written = PathBuf::new();
        for dir in [Some(dir), out].into_iter().flatten() {
            written = self.file_in(dir);
            plugins::replace_file(&written, &component)?;
        }
        Ok(written)
    }

    fn file_in(&self, dir: &Path) -> PathBuf {
        dir.join(format!("{}.wasm", self.name))
    }
}

pub(super) fn shell(dir: &Path, script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", script]).current_dir(dir).stdin(Stdio::null());
    command
}

/// Lists each source file with the time of its last change.
fn sources(dir: &Path) -> Vec<(PathBuf, SystemTime)> {
    let mut found = Vec::new();
    for file in dir.read_dir().into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with(".wasm") || NOT_SOURCES.contains(&name.as_str()) {
            continue;
        } else if file.file_type().is_ok_and(|file| file.is_dir()) {
            found.extend(sources(&file.path()));
        } else if let Ok(modified) = file.path().metadata().and_then(|file| file.modified()) {
            found.push((file.path(), modified));
        }
    }
    found.sort();
    found
}
