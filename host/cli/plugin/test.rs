//! Runs a plugin over its cases, through the function and within the limits that `run` uses.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use tracing::instrument::WithSubscriber;

use super::build::Manifest;
use super::cases::{self, Case, CaseResult};
use crate::cli::Reported;
use crate::cli::print::{self, Format};
use crate::config::{Sandbox, Settings};
use crate::model::text::printable;
use crate::model::{Event, Role};
use crate::plugins::{Module, Origin, Plugin, Runner, Runtime};
use crate::root_config::Reading;
use crate::routing::{Outcome, Plan, Router};

/// Unless told otherwise, a case is repeated this long or this often to find the time per event.
const TIMING: (Duration, u32) = (Duration::from_millis(100), 1000);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The plugin's folder, which holds cases.json
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Test this file, and build nothing
    #[arg(long, value_name = "FILE")]
    wasm: Option<PathBuf>,
    /// Run each case so many times on one instance, to find leaks and late traps
    #[arg(long, value_name = "N")]
    repeat: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    name: String,
    passed: bool,
    diff: Option<String>,
    microseconds_per_event: Option<f64>,
    /// The instance's bytes half-way through the repeats, and at their end.
    memory: Option<[usize; 2]>,
}

pub(super) async fn run(config: &Path, Arguments { dir, wasm, repeat, format }: Arguments) -> Result<()> {
    let cases = cases::read(&dir.join(cases::FILE))?;
    let file = match wasm {
        Some(file) => file,
        None => Manifest::read(&dir)?.up_to_date(&dir)?,
    };
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let sandbox = Reading::or_empty(config).config.map(|config| config.sandbox(&name)).unwrap_or_default();
    let runtime = Runtime::new(user_cache().as_deref(), &[])?;
    let module = runtime
        .clone()
        .load(Origin::file(&file))
        .await
        .with_context(|| format!("cannot load {}", file.display()))?;

    let mut reports = Vec::new();
    for case in cases {
        let report = try_case(&case, &name, &module, sandbox.clone(), repeat).await;
        let report = report.with_context(|| format!("case \"{}\"", case.name))?;
        if !format.json {
            report.print(repeat.is_some());
        }
        reports.push(report);
    }
    let failed = reports.iter().filter(|report| !report.passed).count();
    if format.json {
        print::json(&json!({"ok": failed == 0, "cases": reports}));
    } else {
        print::line(format!("{} passed, {failed} failed", reports.len() - failed));
    }
    if failed == 0 { Ok(()) } else { Err(Reported.into()) }
}

/// Not in the plugin's folder: that may have come from someone else, and a cache is native code.
fn user_cache() -> Option<PathBuf> {
    let base = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Some(base?.join("feedweir/compiled"))
}

async fn try_case(
    case: &Case,
    name: &str,
    module: &Arc<Module>,
    sandbox: Sandbox,
    repeat: Option<u32>,
) -> Result<Report> {
    let role = case.expect.role().filter(|role| module.roles.contains(role)).unwrap_or(module.roles[0]);
    let settings = Settings::new(case.settings.clone());
    let plugin = Plugin { name: name.to_owned(), role, module: module.clone(), settings, sandbox };
    let route = Arc::new(case.route(name, role)?);
    let mut report = Report { name: case.name.clone(), ..Report::default() };

    if let Err(why) = Runner::new(plugin.clone(), "a trial").verify().await {
        report.diff = case.expect.diff(CaseResult::Error(format!("{plugin} {why}")));
    } else {
        let router = Router::new(&Plan { route, plugins: vec![plugin] }, format!("case \"{}\"", case.name));
        let mut trial = Trial { router, role, event: case.event() };
        report.diff = case.expect.diff(trial.once().await.0);
        // The plugin's log has been shown once, and a call that fails may take seconds.
        if report.diff.is_none() && case.expect.role().is_some() {
            trial
                .repeat(case, repeat, &mut report)
                .with_subscriber(tracing::subscriber::NoSubscriber::new())
                .await;
        }
    }
    Ok(Report { passed: report.diff.is_none(), ..report })
}

struct Trial {
    router: Router,
    role: Role,
    event: Event,
}

impl Trial {
    async fn once(&mut self) -> (CaseResult, Outcome) {
        let outcome = self.router.route(&self.event).await;
        (CaseResult::of(outcome.clone(), self.role, &self.event), outcome)
    }

    async fn repeat(&mut self, case: &Case, times: Option<u32>, report: &mut Report) {
        let (_, first) = self.once().await;
        let (begun, mut done, mut half_way) = (Instant::now(), 0, 0);
        while times.map_or(begun.elapsed() < TIMING.0 && done < TIMING.1, |times| done < times) {
            let outcome = self.router.route(&self.event).await;
            done += 1;
            let (memory, breakdown) = self.router.runners().map(Runner::health).next().unwrap_or_default();
            // The router would hide a trap by trying again; here it is what is being looked for.
            let diff = breakdown.map(|why| format!("{why}\n"));
            let diff = diff.or_else(|| {
                (outcome != first)
                    .then(|| case.expect.diff(CaseResult::of(outcome, self.role, &self.event)))?
            });
            if let Some(diff) = diff {
                report.diff = Some(format!("on repeat {done}:\n{diff}"));
                return;
            }
            if done <= times.unwrap_or_default().div_ceil(2) {
                half_way = memory;
            }
            report.memory = times.map(|_| [half_way, memory]);
        }
        report.microseconds_per_event =
            (done > 0).then(|| begun.elapsed().as_secs_f64() * 1e6 / f64::from(done));
    }
}

impl Report {
    fn print(&self, with_memory: bool) {
        let time = self.microseconds_per_event.map(|time| format!("{time:.1} µs per event"));
        let memory = self.memory.filter(|_| with_memory).map(|[half_way, end]| {
            format!("{} KiB of memory half-way and {} KiB at the end", half_way / 1024, end / 1024)
        });
        let figures = time.into_iter().chain(memory).reduce(|all, one| format!("{all}, {one}"));
        let figures = figures.map(|figures| format!(" ({figures})")).unwrap_or_default();
        print::line(format!(
            "{} {}{figures}",
            if self.passed { "ok    " } else { "FAILED" },
            printable(&self.name)
        ));
        self.diff
            .iter()
            .flat_map(|diff| diff.lines())
            .for_each(|line| print::line(format!("    {}", printable(line))));
    }
}
