use std::path::Path;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::api::{Api, given};
use super::print::{self, Format};
use crate::http::admin::marks::MarksPage;
use crate::journal::{Marked, Reach};
use crate::model::template::encode;
use crate::model::text::{listed, printable};
use crate::model::{Mark, Marking};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Withhold a subject's or a resource's entries
    Set(Arguments),
    /// Serve them again, to the cursors that have not passed them
    Lift(Arguments),
    /// List every mark
    List(Format),
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub(super) struct Arguments {
    /// A subject, or a resource's uuid
    #[arg(required_unless_present = "subject")]
    id: Option<String>,
    mark: Mark,
    /// Only the data of this source
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Only the data of this subject; with no value, the id is that subject and no one else's resource
    #[arg(long, value_name = "ID")]
    subject: Option<Option<String>>,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    let api = Api::new(file)?;
    let (Arguments { id, mark, source, subject, format }, is_set) = match command {
        Command::Set(arguments) => (arguments, true),
        Command::Lift(arguments) => (arguments, false),
        Command::List(format) => return list(&api, format).await,
    };
    let id = id.or_else(|| subject.clone().flatten()).context("give the id before the mark")?;
    ensure!(!matches!(id.as_str(), "" | "." | ".."), "\"{id}\" cannot be an id");
    let subject = subject.map(|subject| subject.unwrap_or_else(|| id.clone()));
    let path = format!("/admin/marks/{}/{}", encode(&id), mark.as_str());
    let query = given([("source", source.clone()), ("subject", subject.clone())]);
    let marking = Marking { id, mark, source, subject };
    let named = printable(&format!("the mark {} on {}{}", mark.as_str(), marking.id, marking.narrowing()));
    if !is_set {
        let on_id =
            async || api.call::<MarksPage>(Method::GET, "/admin/marks", &[("id", marking.id.clone())]).await;
        let before = on_id().await?.marks;
        api.call::<()>(Method::DELETE, &path, &query).await?;
        let left = on_id().await?.marks;
        let was_set = left.len() < before.len();
        format.print(&json!({"was_set": was_set}), |_| {
            print::line(if was_set {
                format!("Lifted {named}.")
            } else {
                format!("Nothing was lifted: {named} was not set.")
            });
        });
        if !left.is_empty() {
            let kinds = BTreeSet::from_iter(left.iter().map(|marked| marked.mark.as_str()));
            eprintln!("warning: that id is still marked: {}", listed(kinds));
        }
        return Ok(());
    }

    api.call::<()>(Method::PUT, &path, &query).await?;
    api.warn_if_unlogged().await;
    let reach: Reach =
        api.call(Method::GET, &path, &query).await.context("the mark is set, but cannot be counted")?;
    format.print(&reach, |reach| print::line(format!("Set {named}. It withholds {}.", reach.describe())));
    if let Some(warning) = reach.warning() {
        let advice = if reach.subjects > 1 {
            match (&marking.subject, &marking.source) {
                (None, None) => ". To cover one, lift the mark and set it with --subject or --source",
                (None, _) => ". To cover one, lift the mark and set it with --subject too",
                _ => ". To cover one, lift the mark and set it with --source too",
            }
        } else {
            ""
        };
        eprintln!("warning: {warning}{advice}");
    }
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
        let row = |Marked { id, mark, set_at, source, subject }| {
            let [source, subject] = [source, subject].map(Option::unwrap_or_default);
            ([id, mark, set_at.as_str().into(), source, subject], Vec::new())
        };
        print::table(
            ["ID", "MARK", "SET AT", "ONLY IN SOURCE", "ONLY OF SUBJECT"],
            marks.into_iter().map(row),
        );
    }
    Ok(())
}
