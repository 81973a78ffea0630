//! Lists the kept versions of a plugin, and puts one back.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::cli::api::Api;
use crate::cli::print::{self, Format};
use crate::http::admin::accounting::FileCommand;
use crate::model::text::{brief, did_you_mean};
use crate::plugins::{self, KeptVersion, Origin, Versions};
use crate::root_config::Reading;

#[derive(clap::Args)]
pub(crate) struct History {
    name: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct Rollback {
    name: String,
    /// The start of a digest from `plugin history` [default: the version that the file's own took over from]
    digest: Option<String>,
    #[command(flatten)]
    format: Format,
}

struct Found {
    versions: Versions,
    /// The plugin's file has this stem.
    module: String,
    kept: Vec<KeptVersion>,
    /// The name stands for this file now.
    origin: Option<Origin>,
}

impl Found {
    fn new(file: &Path, name: &str) -> Result<Self> {
        let Reading { config, problems, .. } = Reading::of(file);
        let config = config.ok_or(problems)?;
        let (versions, module) = (Versions(config.journal.versions_dir()), config.module_of(name).to_owned());
        let (origin, known) = (plugins::find(&config.plugin_dirs)?.remove(&module), versions.all());
        let is_plain = !module.contains('/');
        let kept = if is_plain { versions.of(&module)? } else { Vec::new() };
        match (kept.is_empty(), &origin) {
            (false, _) => Ok(Self { versions, module, kept, origin }),
            (_, Some(Origin::Bundled(_))) => bail!("\"{name}\" is bundled, so it changes only with feedweir"),
            (_, Some(_)) => {
                bail!("no version of \"{name}\" is kept: one is once a route or a sink has run it")
            }
            _ => bail!(
                "there is no plugin \"{}\"{}",
                brief(name),
                did_you_mean(name, known.keys().map(String::as_str))
            ),
        }
    }

    fn digest_on_disk(&self) -> Option<String> {
        let origin = self.origin.as_ref().filter(|origin| matches!(origin, Origin::File(..)))?;
        origin.read().ok().map(|wasm| plugins::digest(&wasm))
    }

    fn starting_with(&self, start: &str) -> Result<&KeptVersion> {
        let start = start.trim().to_lowercase();
        let mut fitting = self.kept.iter().filter(|version| version.digest.starts_with(&start));
        let see = format!("see `feedweir plugin history {}`", print::shell_word(&self.module));
        let first = fitting.next().with_context(|| format!("no version \"{start:.12}\" is kept: {see}"))?;
        ensure!(fitting.next().is_none(), "several versions start with \"{start}\": {see}");
        Ok(first)
    }
}

pub(super) fn list(file: &Path, History { name, format }: History) -> Result<()> {
    let found = Found::new(file, &name)?;
    let on_disk = found.digest_on_disk();
    if format.json {
        print::json(&json!({"module": found.module, "on_disk": on_disk, "versions": found.kept}));
        return Ok(());
    }
    let row = |version: &KeptVersion| {
        let notes =
            [(version.is_last_good, "last good"), (on_disk.as_ref() == Some(&version.digest), "on disk")];
        let notes =
            crate::model::text::listed(notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| note));
        let [first, last] = [version.first_run, version.last_started].map(|time| format!("{time:.0}"));
        ([format!("{:.12}", version.digest), first, last, notes], Vec::new())
    };
    print::table(["DIGEST", "FIRST RUN", "LAST TOOK OVER", ""], found.kept.iter().map(row));
    match on_disk {
        Some(digest) if found.kept.iter().any(|version| version.digest == digest) => {}
        Some(digest) => {
            print::line(format!("The file on disk ({digest:.12}) has not run: see `feedweir status`."))
        }
        None => print::line("Its file has gone."),
    }
    Ok(())
}

pub(super) async fn roll_back(file: &Path, Rollback { name, digest, format }: Rollback) -> Result<()> {
    let found = Found::new(file, &name)?;
    let on_disk = found.digest_on_disk();
    let own = found.kept.iter().find(|version| Some(&version.digest) == on_disk.as_ref());
    let wanted = match (&digest, own) {
        (Some(digest), _) => found.starting_with(digest)?,
        (None, Some(own)) => {
            found.starting_with(own.replaced.as_ref().context("no version ran before the one on disk")?)?
        }
        // What is on disk has never run.
        (None, None) => &found.kept[0],
    };
    let target = match &found.origin {
        Some(Origin::File(path, _)) => path,
        _ => &wanted.file,
    };
    plugins::replace_file(target, &found.versions.read(&found.module, &wanted.digest)?)?;
    if let Ok(api) = Api::new(file) {
        api.audit(FileCommand::PluginRollback, &name).await;
    }
    format.print(&json!({"file": target, "digest": wanted.digest, "replaced": on_disk}), |_| {
        let KeptVersion { digest, first_run, .. } = wanted;
        print::line(format!(
            "Put version {digest:.12}, which first ran at {first_run:.0}, into {}.",
            target.display()
        ));
        print::line(
            "What went out meanwhile stays as it is: `feedweir replay` and `seek` route events again.",
        );
    });
    Ok(())
}
