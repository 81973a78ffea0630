use std::path::Path;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::api::Api;
use super::print::{self, Format};
use crate::http::admin::marks::MarksPage;
use crate::journal::Marked;
use crate::model::Mark;
use crate::model::template::encode;
use crate::model::text::printable;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Withhold a subject's or a resource's entries
    Set(Marking),
    /// Serve them again, to the cursors that have not passed them
    Lift(Marking),
    /// List every mark
    List(Format),
}

#[derive(clap::Args)]
pub(super) struct Marking {
    /// A subject, or a resource's uuid
    id: String,
    mark: Mark,
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let api = Api::new(file)?;
    let (Marking { id, mark }, method, done) = match command {
        Command::Set(marking) => (marking, Method::PUT, "Set"),
        Command::Lift(marking) => (marking, Method::DELETE, "Lifted"),
        Command::List(format) => return list(&api, format).await,
    };
    ensure!(!matches!(id.as_str(), "" | "." | ".."), "\"{id}\" cannot be an id");
    api.call::<()>(method, &format!("/admin/marks/{}/{}", encode(&id), mark.as_str()), &[]).await?;
    print::line(format!("{done} the mark {} on {}.", mark.as_str(), printable(&id)));
    Ok(())
}

async fn list(api: &Api, format: Format) -> Result<()> {
    let (mut marks, mut after) = (Vec::new(), Some(String::new()));
    while let Some(id) = after {
        let page: MarksPage =
            api.call(Method::GET, "/admin/marks", &[("after", id), ("limit", "1000".into())]).await?;
        marks.extend(page.marks);
        after = page.next;
    }
    if format.json {
        print::json(&json!({"marks": marks}));
    } else if marks.is_empty() {
        print::line("There are no marks.");
    } else {
        let row = |Marked { id, mark, set_at }| ([id, mark, set_at.as_str().into()], Vec::new());
        print::table(["ID", "MARK", "SET AT"], marks.into_iter().map(row));
    }
    Ok(())
}
