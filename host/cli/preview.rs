use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::api::Api;
use super::print::{self, Format};
use super::read_file;
use super::setting::setting;
use crate::changes::RouteChange;
use crate::http::admin::accounting::FileCommand;
use crate::inspect::{Candidate, Preview};
use crate::model::template::encode;
use crate::model::text::{count, printable};
use crate::root_config::{Edit, Reading};

#[derive(clap::Args)]
pub(super) struct Arguments {
    route: String,
    /// In place of the route's own filters; "" for none
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    filters: Option<Vec<String>>,
    /// A setting to lay over a plugin's. VALUE is TOML, or plain text
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String, Value)>,
    /// Another feed configuration
    #[arg(long, value_name = "FILE")]
    feeds: Option<PathBuf>,
    /// A file NAME.wasm, in place of the plugin NAME. The router must be able to read it
    #[arg(long = "plugin", value_name = "FILE")]
    plugins: Vec<PathBuf>,
    /// Only the events of this subject or resource
    #[arg(long)]
    id: Option<String>,
    /// Then write the change into the files. `config revert` undoes it
    #[arg(long, conflicts_with = "plugins")]
    apply: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, arguments: Arguments) -> Result<()> {
    let Arguments { route, filters, settings, feeds, plugins, id, apply, format } = arguments;
    let trimmed = |names: Vec<String>| {
        names.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    };
    let mut candidate = Candidate {
        filters: filters.map(trimmed),
        feeds: feeds.as_deref().map(read_file).transpose()?,
        plugins: plugins.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
        ..Candidate::default()
    };
    for (plugin, key, value) in settings {
        candidate.settings.entry(plugin).or_default().insert(key, value);
    }
    let (api, mut preview) = (Api::new(file)?, Preview::default());
    let edit = if apply { Some(prepare(file, &api, &route, &candidate).await?) } else { None };
    let mut query = id.as_ref().map(|id| format!("&id={}", encode(id.trim()))).unwrap_or_default();
    loop {
        let after = preview.next.unwrap_or_default().0;
        let path = format!("/admin/routes/{}/preview?by_subject=true&after={after}{query}", encode(&route));
        preview.extend(api.post(&path, &candidate).await?);
        if preview.next.is_none() {
            break;
        } else if after == 0 {
            query += &format!("&through={}", preview.through.0);
        }
        eprintln!("{} so far…", count(preview.events, "event", "events"));
    }
    preview.by_subject.clear();
    let mut json = serde_json::to_value(&preview)?;
    if !format.json {
        show(&preview, id.is_some());
    }
    match edit {
        Some(edit) if edit.is_empty() => format.print(&json, |_| {
            print::line(
                "
The files have this already.",
            )
        }),
        Some(edit) => {
            let version =
                super::config::apply(file, &edit, FileCommand::PreviewApply, &route, vec![route.clone()])
                    .await?;
            json["version"] = version.into();
            let undo = version.map(|new| {
                format!(" This is version {new}, and `feedweir config revert {}` undoes it.", new - 1)
            });
            let done = format!(
                "
Applied. It holds for new events.{}",
                undo.unwrap_or_default()
            );
            format.print(&json, |_| print::line(done));
        }
        None if preview.configuration.is_empty() => format.print(&json, |_| {}),
        None => format.print(&json, |_| {
            print::line(
                "
To make it so for new events, add --apply, or put this in the configuration:
",
            );
            preview.configuration.lines().for_each(|line| print::line(printable(line)));
        }),
    }
    Ok(())
}

/// Reads the files before the preview runs, so that an edit made meanwhile is noticed.
async fn prepare(file: &Path, api: &Api, route: &str, candidate: &Candidate) -> Result<Edit> {
    ensure!(
        candidate.filters.is_some() || candidate.feeds.is_some() || !candidate.settings.is_empty(),
        "there is nothing to apply: give --filters, --set or --feeds"
    );
    let (status, Reading { config, problems, .. }) = (api.status().await?, Reading::of(file));
    if let Some(error) = status.config.error {
        bail!(
            "the files are not in force, so a preview is not of them. Mend them, or see `feedweir config history`: {error}"
        );
    }
    let edit = RouteChange::from(candidate).edit(&config.ok_or(problems)?, route)?;
    edit.validate(file)?;
    Ok(edit)
}

fn show(preview: &Preview, has_id: bool) {
    let events = count(preview.events, "kept event", "kept events");
    print::line(format!("Of {events}, {} would fare the same.", preview.unchanged));
    if preview.withheld > 0 {
        print::line(format!("{} more under a mark were not tried.", preview.withheld));
    }
    for (what, changes) in preview.groups().into_iter().filter(|(_, changes)| changes.count > 0) {
        print::line(format!("\n{} {what}, such as:", changes.count));
        for example in &changes.examples {
            print::indented(1, &example.about.to_string());
            example.diff.iter().for_each(|line| print::indented(2, line));
        }
    }
    if preview.is_held {
        print::line(format!("\nThe route {}", Preview::HELD));
    }
    preview.widening().into_iter().for_each(|warning| print::line(format!("\n{warning}")));
    preview.why_empty(has_id).into_iter().for_each(print::line);
}
