//! Runs a plugin over its cases, through the function and within the limits that `run` uses.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::build::Manifest;
use super::cases::{self, Case, CaseResult};
use crate::cli::Reported;
use crate::cli::print::{self, Format};
use crate::config::Settings;
use crate::model::Role;
use crate::model::text::{listed, printable};
use crate::plugins::{Origin, Plugin, Runner, Runtime};
use crate::root_config::Reading;
use crate::routing::{Plan, Router};

/// Without `--repeat`, a case is repeated until it reaches one of these limits, to find the time per event.
const TIMING_DURATION: Duration = Duration::from_millis(100);
const TIMING_REPEATS: u32 = 1000;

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
    /// The instance had this many bytes half-way through the repeats, and this many at their end.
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
    let module = runtime.clone().load(Origin::file(&file)).await;
    let module = module.with_context(|| format!("cannot load {}", file.display()))?;

    let mut reports = Vec::new();
    for case in cases {
        let role = case.expect.role().filter(|role| module.roles.contains(role)).unwrap_or(module.roles[0]);
        let settings = Settings::new(case.settings.clone());
        let (module, sandbox) = (module.clone(), sandbox.clone());
        let plugin = Plugin { name: name.to_string(), role, module, settings, sandbox };
        let report = try_case(&case, plugin, repeat).await;
        let report = report.with_context(|| format!("case \"{}\"", case.name))?;
        if !format.json {
            report.print();
        }
        reports.push(report);
    }
    let failed = reports.iter().filter(|report| !report.passed).count();
    let summary = format!("{} passed, {failed} failed", reports.len() - failed);
    format.print(&json!({"ok": failed == 0, "cases": reports}), |_| print::line(summary));
    if failed == 0 { Ok(()) } else { Err(Reported.into()) }
}

/// The cache holds native code, so it stays out of the plugin's folder, which may come from someone else.
fn user_cache() -> Option<PathBuf> {
    let in_home = || Some(std::env::home_dir()?.join(".cache"));
    let base = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(in_home)?;
    Some(base.join("feedweir/compiled"))
}

async fn try_case(case: &Case, plugin: Plugin, times: Option<u32>) -> Result<Report> {
    let role = plugin.role;
    let route = Arc::new(case.route(&plugin.name, role)?);
    let mut report = Report { name: case.name.clone(), ..Report::default() };

    let verified = Runner::new(plugin.clone(), "a trial").verify().await;
    if let Err(why) = &verified {
        report.diff = case.expect.diff(CaseResult::Error(format!("{plugin} {why}")));
    } else {
        let plan = Plan::new(route, vec![(plugin, verified.unwrap_or(Ok(None)))]);
        let (mut router, event) = (Router::new(&plan, format!("case \"{}\"", case.name)), case.event());
        let outcome = router.route(&event).await;
        let is_lost = outcome.goes_out() && !plan.selectors.iter().all(|selector| selector.selects(&event));
        let lost = "the filter keeps this event, but its selector leaves it out, so a router would lose it\n";
        report.diff = case.expect.diff(CaseResult::of(outcome, role, &event));
        let fault = plan.selector_fault.as_ref().map(|fault| format!("{fault}\n"));
        report.diff = report.diff.or(fault).or_else(|| is_lost.then(|| lost.into()));
        // The plugin's log has been shown once, and a call that fails may take seconds.
        if report.diff.is_none() && case.expect.role().is_some() {
            repeat_case(&mut router, case, role, times, &mut report)
                .with_subscriber(NoSubscriber::new())
                .await;
        }
    }
    Ok(Report { passed: report.diff.is_none(), ..report })
}

/// Routes the case's event again and again, and adds the time, the memory and any change to the report.
async fn repeat_case(router: &mut Router, case: &Case, role: Role, times: Option<u32>, report: &mut Report) {
    let event = case.event();
    let first = router.route(&event).await;
    let (begun, mut done, mut half_way) = (Instant::now(), 0, 0);
    while times.map_or(begun.elapsed() < TIMING_DURATION && done < TIMING_REPEATS, |times| done < times) {
        let outcome = router.route(&event).await;
        done += 1;
        let (memory, breakdown) = router.runners().map(Runner::health).next().unwrap_or_default();
        // The router would hide a trap by trying again; here it is what is being looked for.
        let diff = match breakdown {
            Some(why) => Some(format!("{why}\n")),
            None if outcome != first => case.expect.diff(CaseResult::of(outcome, role, &event)),
            None => None,
        };
        if let Some(diff) = diff {
            report.diff = Some(format!("on repeat {done}:\n{diff}"));
            return;
        }
        if done <= times.unwrap_or_default().div_ceil(2) {
            half_way = memory;
        }
        report.memory = times.map(|_| [half_way, memory]);
    }
    report.microseconds_per_event = (done > 0).then(|| begun.elapsed().as_secs_f64() * 1e6 / f64::from(done));
}

impl Report {
    fn print(&self) {
        let time = self.microseconds_per_event.map(|time| format!("{time:.1} µs per event"));
        let memory = self.memory.map(|[half_way, end]| {
            format!("{} KiB of memory half-way and {} KiB at the end", half_way / 1024, end / 1024)
        });
        let figures = listed(time.into_iter().chain(memory));
        let figures = if figures.is_empty() { figures } else { format!(" ({figures})") };
        let verdict = if self.passed { "ok    " } else { "FAILED" };
        print::line(format!("{verdict} {}{figures}", printable(&self.name)));
        self.diff.iter().flat_map(|diff| diff.lines()).for_each(|line| print::indented(2, line));
    }
}
