//! Implements the command `demo`.

mod children;
mod clinic;

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::init::write_preset;
use super::{print, run};
use crate::config::presets;
use crate::journal::Signal;
use crate::root_config::{Config, DEFAULT_FILE};
use crate::sources::Source;
use crate::sources::sql::install;
use crate::supervisor::Handle;
use clinic::Clinic;

/// The demo's configuration starts with this line.
const FIRST_LINE: &str = "# The feedweir demo.";
const COMMIT_INTERVAL: Duration = Duration::from_millis(700);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where the clinic and its configuration are kept; your edits there stay
    #[arg(long, value_name = "D", default_value = "feedweir-demo")]
    dir: PathBuf,
    /// Where to listen [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

pub(super) async fn run(Arguments { dir, listen }: Arguments) -> Result<()> {
    let file = dir.join(DEFAULT_FILE);
    let is_new = !file.exists();
    prepare(&file, listen)?;
    let config = Config::load(&file)?;
    let Some(Source::Sql(source)) = config.sources.get("clinic") else {
        anyhow::bail!("the demo needs its source \"clinic\": put it back, or give --dir a new folder");
    };
    install::install(source).await?;
    let mut clinic = Clinic::open(&dir.join("clinic.db")).await?;
    for _ in 0..12 {
        clinic.commit_next_record().await?;
    }
    if is_new {
        clinic.commit_faulty_event().await?;
        children::make_up_past(&config).await?;
    }
    run::run_beside(&file, async |router, url| {
        wait_for_entries(&router).await;
        print_welcome(&dir, &url, &crate::http::ticket(&config).unwrap_or_else(|| "/admin/".into()));
        let keep_committing = async {
            loop {
                tokio::time::sleep(COMMIT_INTERVAL).await;
                if let Err(error) = clinic.commit_next_record().await {
                    tracing::warn!("the demo's clinic could not commit: {error}");
                }
            }
        };
        tokio::select! {
            result = children::keep_reading(&router, &url) => result,
            never = keep_committing => never,
        }
    })
    .await
}

fn prepare(file: &Path, listen: Option<SocketAddr>) -> Result<()> {
    if !file.exists() {
        write_preset(presets::files(presets::DEMO), file)?;
    }
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    // Made-up patients must never find their way into a real outbox.
    ensure!(text.contains(FIRST_LINE), "{} is not the demo's: give --dir another folder", file.display());
    let Some(listen) = listen else {
        return Ok(());
    };
    // The other commands find the router through the file, so port 0 has to become a real one.
    let bound = TcpListener::bind(listen).and_then(|socket| socket.local_addr());
    let listen = bound.with_context(|| format!("cannot listen on {listen}"))?;
    let setting = format!("listen = \"{listen}\"\n");
    let lines = text.split_inclusive('\n');
    let lines = lines.map(|line| if line.starts_with("listen =") { setting.as_str() } else { line });
    Ok(std::fs::write(file, lines.collect::<String>())?)
}

/// Waits so that the feed is not empty when it is first opened. An edited demo may never have entries.
async fn wait_for_entries(router: &Handle) {
    router.wait_until_ready().await;
    let mut entries = router.journal.watch(Signal::Entries("clinic".into()));
    let first_entry = async {
        while entries.changed().await.is_ok()
            && router.journal.entry_head("clinic").await.is_ok_and(|head| head.0 == 0)
        {}
    };
    let _ = tokio::time::timeout(Duration::from_secs(3), first_entry).await;
}

fn print_welcome(dir: &Path, url: &str, console: &str) {
    let path = |name| print::shell_word(&dir.join(name).to_string_lossy());
    let (program, config, entries) = (print::program(), path(DEFAULT_FILE), path("entries.jsonl"));
    print::line(format!(
        "
A made-up clinic is registering patients. Those from Kisumu go out in this Atom feed:

    {url}/clinic/ws/atomfeed/patient/recent

Four sites get their own patients. The console shows that one is silent, and one has a parked event:

  {url}{console}

Three things to try while it runs:

 1. In the console, open the route ahero, add the filter no-observations, preview it and apply it.
 2. Watch every entry arrive:  tail -f {entries}
 3. See what the filters drop: {program} status -c {config}

Ctrl-C stops it.
"
    ));
}
