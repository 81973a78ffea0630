use std::path::Path;

use anyhow::{Context, Result};

use super::api::Api;
use super::pause::find_stage;
use super::print;
use crate::http::admin::stages::ToPark;
use crate::model::{Seq, StageKind};

#[derive(clap::Args)]
pub(super) struct Arguments {
    sink: String,
    /// The seq of the sink's next entry [default: the one that `status` says it is stuck at]
    seq: Option<i64>,
}

pub(super) async fn run(file: &Path, Arguments { sink, seq }: Arguments) -> Result<()> {
    let api = Api::new(file)?;
    let status = api.status().await?;
    let stage = find_stage(&status, &sink, &[StageKind::Sink], true)?;
    let stuck_at = status.stage(stage.kind, &stage.name).and_then(|sink| sink.activity.stuck_at);
    let seq = seq
        .map(Seq)
        .or(stuck_at)
        .with_context(|| format!("{stage} is stuck at no entry: see `feedweir status`"))?;
    api.post::<()>(&format!("/admin/sinks/{}/park", stage.name), &ToPark { seq }).await?;
    print::line(format!("Parked seq {} of {stage}. `feedweir parked list` shows it.", seq.0));
    Ok(())
}
