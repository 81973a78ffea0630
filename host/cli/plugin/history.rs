//! Lists the kept versions of a plugin, and puts one back.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::changes::KeptPlugin;
use crate::cli::api::Api;
use crate::cli::print::{self, Format};
use crate::http::admin::accounting::FileCommand;
use crate::plugins::{self, KeptVersion, Versions};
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

fn find(file: &Path, name: &str) -> Result<KeptPlugin> {
    let Reading { config, problems, .. } = Reading::of(file);
    let config = config.ok_or(problems)?;
    KeptPlugin::find(&config, Versions(config.journal.versions_dir()), name)
}

pub(super) fn list(file: &Path, History { name, format }: History) -> Result<()> {
    let found = find(file, &name)?;
    let on_disk = found.on_disk.clone();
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
    let found = find(file, &name)?;
    let on_disk = found.on_disk.clone();
    let wanted = found.version(digest.as_deref())?;
    let target = found.target(wanted);
    plugins::replace_file(target, &found.read(wanted)?)?;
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
