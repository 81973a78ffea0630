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
use super::processing::Input;
use super::progress::Progress;
use crate::cli::Reported;
use crate::cli::print::{self, Format};
use crate::model::text::{listed, printable};
use crate::model::{Event, Role, Trace};
use crate::plugins::{self, Origin, Plugin, Runner, Runtime};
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
    /// Run the cases in Python, Node.js or Go itself: quick, but with no sandbox and no check of the selector
    #[arg(long, conflicts_with_all = ["wasm", "repeat"])]
    native: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    name: String,
    passed: bool,
    diff: Option<String>,
    /// If the plugin failed, these calls were under way.
    stack: Vec<String>,
    microseconds_per_event: Option<f64>,
    /// The instance had this many bytes half-way through the repeats, and this many at their end.
    memory: Option<[usize; 2]>,
}

pub(super) async fn run(config: &Path, arguments: Arguments) -> Result<()> {
    if arguments.wasm.is_none() {
        Manifest::read(&arguments.dir)?;
    }
    let (cases, format) = (cases::read(&arguments.dir.join(cases::FILE))?, arguments.format);
    let mut reports = Vec::new();
    let mut add = |report: Report| {
        if !format.json {
            report.print();
        }
        reports.push(report);
    };
    if arguments.native {
        let results = super::native::run(&arguments.dir, &cases).await?;
        for (case, (result, Trace { stack, .. })) in cases.iter().zip(results) {
            let diff = case.expect.diff(result);
            add(Report { name: case.name.clone(), passed: diff.is_none(), diff, stack, ..Report::default() });
        }
    } else {
        run_in_sandbox(config, arguments, &cases, add).await?;
    }
    let failed = reports.iter().filter(|report| !report.passed).count();
    let summary = format!("{} passed, {failed} failed", reports.len() - failed);
    format.print(&json!({"ok": failed == 0, "cases": reports}), |_| print::line(summary));
    if failed == 0 { Ok(()) } else { Err(Reported.into()) }
}

async fn run_in_sandbox(
    config: &Path,
    Arguments { dir, wasm, repeat, .. }: Arguments,
    cases: &[Case],
    mut add: impl FnMut(Report),
) -> Result<()> {
    let file = match wasm {
        Some(file) => file,
        None => Manifest::read(&dir)?.up_to_date(&dir)?,
    };
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    let sandbox = Reading::or_empty(config).config.map(|config| config.sandbox(&name)).unwrap_or_default();
    let (origin, unloadable) = (Origin::file(&file), || format!("cannot load {}", file.display()));
    let cache = plugins::user_cache(&plugins::digest(&origin.read().with_context(unloadable)?));
    let is_new = cache.as_ref().is_none_or(|cache| !cache.exists());
    let progress = is_new.then(|| Progress::of(format!("Compiling {name}")));
    let module = Runtime::new(cache.as_deref(), &[])?.load(origin).await.with_context(unloadable)?;
    drop(progress);

    for case in cases {
        let role = case.role().filter(|role| module.roles.contains(role)).unwrap_or(module.roles[0]);
        let (module, sandbox, settings) = (module.clone(), sandbox.clone(), case.settings(&dir)?);
        let plugin = Plugin { name: name.to_string(), role, module, settings, sandbox };
        add(try_case(case, plugin, repeat).await.with_context(|| format!("case \"{}\"", case.name))?);
    }
    Ok(())
}

/// A case is run on one of these.
enum Subject<'a> {
    Router(Box<Router>, Role, Box<Event>),
    /// The runner is away during a call.
    Processor(Option<Box<Runner>>, Input<'a>),
}

impl Subject<'_> {
    async fn run(&mut self) -> Result<(CaseResult, Trace)> {
        match self {
            Self::Router(router, role, event) => {
                let outcome = router.route(event).await;
                let trace = outcome.fault().map(|fault| *fault.trace).unwrap_or_default();
                Ok((CaseResult::of(outcome, *role, event), trace))
            }
            Self::Processor(place, input) => {
                let (runner, result, trace) =
                    input.run(*place.take().context("an earlier call has failed")?).await?;
                *place = Some(runner.into());
                Ok((result, trace))
            }
        }
    }

    fn health(&self) -> (usize, Option<&str>) {
        let runner = match self {
            Self::Router(router, ..) => router.runners().next(),
            Self::Processor(runner, _) => runner.as_deref(),
        };
        runner.map(Runner::health).unwrap_or_default()
    }
}

async fn try_case(case: &Case, plugin: Plugin, times: Option<u32>) -> Result<Report> {
    let (role, user) = (plugin.role, format!("case \"{}\"", case.name));
    let route = Arc::new(case.route(&plugin.name, role)?);
    let mut report = Report { name: case.name.clone(), ..Report::default() };
    let selecting = match Runner::new(plugin.clone(), "a trial").verify().await {
        Ok(selecting) => selecting,
        Err(why) => {
            let diff = case.expect.diff(CaseResult::Error(format!("{plugin} {why}")));
            return Ok(Report { passed: diff.is_none(), diff, ..report });
        }
    };
    let (plan, event) = (Plan::new(route, vec![(plugin.clone(), selecting)]), case.event());
    let is_selected = plan.selectors.iter().all(|selector| selector.selects(&event));
    let mut subject = match role {
        Role::Processor => Subject::Processor(Some(Runner::new(plugin, user).into()), case.for_processor()),
        _ => Subject::Router(Router::new(&plan, user).into(), role, event.into()),
    };
    report.diff = match subject.run().await {
        Ok((CaseResult::Keep(tags), _)) if !is_selected => case.expect.diff(CaseResult::Keep(tags)).or(Some(
            "the filter keeps this event, but its selector leaves it out, so a router would lose it\n".into(),
        )),
        Ok((result, trace)) => {
            report.stack = trace.stack;
            case.expect.diff(result)
        }
        Err(error) => Some(format!("{error}\n")),
    };
    report.diff = report.diff.or(plan.selector_fault.as_ref().map(|fault| format!("{fault}\n")));
    // The plugin's log has been shown once, and a call that fails may take seconds.
    if report.diff.is_none() && case.expect.role().is_some() {
        repeat_case(&mut subject, case, times, &mut report).with_subscriber(NoSubscriber::new()).await?;
    }
    Ok(Report { passed: report.diff.is_none(), ..report })
}

/// Runs the case again and again, and adds the time, the memory and any change to the report.
async fn repeat_case(
    subject: &mut Subject<'_>,
    case: &Case,
    times: Option<u32>,
    report: &mut Report,
) -> Result<()> {
    let (first, _) = subject.run().await?;
    let (begun, mut done, mut half_way) = (Instant::now(), 0, 0);
    while times.map_or(begun.elapsed() < TIMING_DURATION && done < TIMING_REPEATS, |times| done < times) {
        let (result, _) = subject.run().await?;
        done += 1;
        let (memory, breakdown) = subject.health();
        // The router would hide a trap by trying again; here it is what is being looked for.
        let diff = match breakdown {
            Some(why) => Some(format!("{why}\n")),
            None if result != first => case.expect.diff(result),
            None => None,
        };
        if let Some(diff) = diff {
            report.diff = Some(format!("on repeat {done}:\n{diff}"));
            return Ok(());
        }
        if done <= times.unwrap_or_default().div_ceil(2) {
            half_way = memory;
        }
        report.memory = times.map(|_| [half_way, memory]);
    }
    report.microseconds_per_event = (done > 0).then(|| begun.elapsed().as_secs_f64() * 1e6 / f64::from(done));
    Ok(())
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
        self.stack.iter().filter(|_| !self.passed).for_each(|call| print::indented(3, &format!("at {call}")));
    }
}
