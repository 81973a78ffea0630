use std::path::Path;

use anyhow::Result;

use super::api::Api;
use super::print::{self, Format};
use super::status::find_stage;
use crate::model::{Seq, StageKind};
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
    let api = Api::new(file)?;
    let kinds: &[_] = if name.starts_with("source:") {
        &[StageKind::Source]
    } else {
        &[StageKind::Reader, StageKind::Sink, StageKind::Route]
    };
    // Moving the wrong one publishes again or skips, so a shared name is not guessed at.
    let stage = find_stage(&api.status().await?, &name, kinds, false)?;
    let moved: Moved =
        api.post(&format!("/admin/{}s/{}/seek", stage.kind.word(), stage.name), &target).await?;
    if format.json {
        print::json(&moved);
        return Ok(());
    } else if stage.kind == StageKind::Source {
        print::line(format!(
            "Moved {stage}. It reads its feed again from there, and each entry is a new event."
        ));
        return Ok(());
    }
    let (from, to) = (moved.from.0, moved.cursor.0);
    let effect = match (stage.kind, to.cmp(&from)) {
        (_, std::cmp::Ordering::Equal) => "",
        (_, std::cmp::Ordering::Greater) => " What lies between is skipped.",
        (StageKind::Route, _) => " The kept events after that are published again, as new entries.",
        _ => " The kept entries after that go out again.",
    };
    print::line(format!("Moved {stage} from seq {from} to seq {to}.{effect}"));
    Ok(())
}
