use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::api::Api;
use super::print::{self, Format};
use super::read_file;
use super::setting::setting;
use crate::inspect::{Candidate, Preview};
use crate::model::template::encode;
use crate::model::text::{count, printable};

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
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, arguments: Arguments) -> Result<()> {
    let Arguments { route, filters, settings, feeds, plugins, id, format } = arguments;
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
    let only = id.map(|id| format!("&id={}", encode(id.trim()))).unwrap_or_default();
    loop {
        let after = preview.next.unwrap_or_default().0;
        let path = format!("/admin/routes/{}/preview?after={after}{only}", encode(&route));
        preview.extend(api.post(&path, &candidate).await?);
        if preview.next.is_none() {
            break;
        }
        eprintln!("{} so far…", count(preview.events, "event", "events"));
    }
    format.print(&preview, show);
    Ok(())
}

fn show(preview: &Preview) {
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
    if !preview.configuration.is_empty() {
        print::line("\nTo make it so for new events, put this in the configuration:\n");
        preview.configuration.lines().for_each(|line| print::line(printable(line)));
    }
}
