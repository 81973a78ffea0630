use std::cmp::Ordering;
use std::path::Path;

use anyhow::Result;

use super::api::Api;
use super::pause::find_stage;
use super::print::{self, Format};
use crate::model::{Seq, StageId, StageKind};
use crate::supervisor::{Moved, Target};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A reader, a sink or a route; where they share a name, say which, as in route:NAME. An atom source is always source:NAME
    name: String,
    /// The last seq that counts as done (0 for the oldest kept), or a time such as 2026-11-02T09:15:00Z
    #[arg(value_name = "SEQ|TIME", value_parser = target)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

fn target(text: &str) -> Result<Target, &'static str> {
    let seq = text.parse().map(|seq| Target::Seq(Seq(seq)));
    seq.or_else(|_| text.parse().map(Target::Time))
        .map_err(|_| "give a seq, or a time with its zone, such as 2026-11-02T09:15:00+03:00")
}

pub(super) async fn run(file: &Path, Arguments { name, target, format }: Arguments) -> Result<()> {
    use StageKind::{Reader, Route, Sink, Source};
    let api = Api::new(file)?;
    let kinds: &[_] = if name.starts_with("source:") { &[Source] } else { &[Reader, Sink, Route] };
    // Moving the wrong one publishes again or skips, so a shared name is not guessed at.
    let stage = find_stage(&api.status().await?, &name, kinds, false)?;
    let path = format!("/admin/{}s/{}/seek", stage.kind.as_str(), stage.name);
    let moved: Moved = api.post(&path, &target).await?;
    format.print(&moved, |moved| print::line(describe(&stage, moved)));
    Ok(())
}

fn describe(stage: &StageId, moved: &Moved) -> String {
    if stage.kind == StageKind::Source {
        return format!("Moved {stage}. It reads its feed again from there, and each entry is a new event.");
    }
    let (from, to) = (moved.from.0, moved.cursor.0);
    let effect = match (stage.kind, to.cmp(&from)) {
        (_, Ordering::Equal) => "",
        (_, Ordering::Greater) => " What lies between is skipped.",
        (StageKind::Route, _) => " The kept events after that are published again, as new entries.",
        _ => " The kept entries after that go out again.",
    };
    format!("Moved {stage} from seq {from} to seq {to}.{effect}")
}
