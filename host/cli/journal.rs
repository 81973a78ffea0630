use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::Reported;
use super::api::Api;
use super::print::{self, Format, indented};
use crate::config::Database;
use crate::http::admin::backup::Accepted;
use crate::journal::{self, Verified};
use crate::model::text::count;
use crate::root_config::journal_of;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy the journal, as it is at one moment, into a new one. The router may be running
    Copy {
        /// A file's path, sqlite://FILE or postgres://…; ${NAME} in a URL reads the environment
        url: String,
        /// Copy a damaged journal, without what cannot be read
        #[arg(long)]
        salvage: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Read the whole journal, and exit with 1 if any of it is damaged. The router may be running
    Verify(Format),
    /// Tell the router that its journal was put back by hand, so that children go on and the warning ends
    Restored(Format),
}

pub(super) async fn run(file: &Path, command: Command) -> Result<()> {
    match command {
        Command::Copy { url, salvage, format } => {
            copy(&journal_of(file)?.database, &url, salvage, format).await
        }
        Command::Verify(format) => verify(&journal_of(file)?.database, format).await,
        Command::Restored(format) => {
            let accepted: Accepted = Api::new(file)?.post_and_wait("/admin/journal/restored").await?;
            format.print(&accepted, |Accepted { epoch, is_new }| {
                let how = if *is_new { "has begun" } else { "began when the restore was noticed" };
                print::line(format!("Epoch {} {how}, and feedweir's children go on by themselves.", epoch.0));
            });
            Ok(())
        }
    }
}

async fn copy(from: &Database, url: &str, salvage: bool, format: Format) -> Result<()> {
    // What has a scheme, however mistyped, may hold a password, and must not become a file's name.
    let is_url = url.contains("://")
        || url.contains("${")
        || url::Url::parse(url).is_ok_and(|url| !url.scheme().contains('.'));
    let to = match is_url {
        true => Database::parse(url).map_err(|why| anyhow!("the URL {why}"))?,
        false => Database::Sqlite(std::path::absolute(url)?),
    };
    let is_same_file = from
        .file()
        .zip(to.file())
        .is_some_and(|(own, other)| own.exists() && own.canonicalize().ok() == other.canonicalize().ok());
    ensure!(*from != to && !is_same_file, "that is the journal itself");
    ensure!(!to.file().is_some_and(|file| file.is_dir()), "{to} is a folder: give a new file's path");
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {human_pos} of {human_len} rows")?;
    let bar = ProgressBar::new(0).with_style(style);
    let progress = |done, all: Option<u64>| {
        bar.set_length(all.unwrap_or(done));
        bar.set_position(done);
    };
    let copied = if salvage {
        journal::salvage(from, &to, &progress).await
    } else {
        journal::copy_all(from, &to, &progress).await
    };
    bar.finish_and_clear();
    format.print(&copied?, |Verified { rows, damage, .. }| {
        indented(0, &format!("Copied {} from {from} to {to}.", count(*rows, "row", "rows")));
        if !damage.is_empty() {
            print::line("The copy lacks:");
            damage.iter().for_each(|what| indented(1, what));
            print::line("Read \"A damaged journal\" in the manual before you use it.");
        }
    });
    Ok(())
}

async fn verify(database: &Database, format: Format) -> Result<()> {
    let verified = journal::verify(database).await?;
    format.print(&verified, |Verified { rows, unchecked, damage }| {
        damage.iter().for_each(|what| indented(0, &format!("damaged: {what}")));
        let rows = count(*rows, "row", "rows");
        match damage.is_empty() {
            true => indented(0, &format!("No damage was found in the {rows} of {database}.")),
            false => indented(0, &format!("`feedweir journal copy --salvage NEW.db` keeps the other {rows}.")),
        }
        if *unchecked > 0 {
            let batches = count(*unchecked, "batch is", "batches are");
            print::line(format!("{batches} from an earlier release and without a checksum, so a changed letter would not show."));
        }
    });
    if verified.damage.is_empty() { Ok(()) } else { Err(Reported.into()) }
}
