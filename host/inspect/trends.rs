//! Remembers the last hour's rates and lags, so that an admin sees whether a backlog is shrinking.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::StageKind;
use crate::model::status::{StageStatus, Status};
use crate::supervisor::Handle;

const SPAN_SECONDS: f32 = 3600.0;
/// A point is taken this often with no one looking, and older ones are thinned to that.
const USUAL_GAP: Duration = Duration::from_secs(60);
const FIRST_GAP: Duration = Duration::from_secs(5);
/// While someone looks, points are this far apart, and so many of the newest stay that close.
const LEAST_GAP_SECONDS: f32 = 4.0;
const CLOSE_POINTS: usize = 15;
const RATE_SECONDS: f32 = 10.0;

/// A part's figures are summed up over all that it has.
#[derive(Clone, Copy, PartialEq, Eq, Hash, strum::Display)]
pub(crate) enum Part {
    Sources,
    Routes,
    Outputs,
    Sites,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Of {
    Stage(StageKind, String),
    All(Part),
}

pub(crate) struct Trends {
    began: Instant,
    all: Mutex<HashMap<Of, VecDeque<Point>>>,
}

#[derive(Clone, Copy)]
struct Point {
    at: f32,
    lag: f32,
    /// So many items had passed.
    count: u64,
}

/// The last point is of this moment.
pub(crate) struct Trend(Vec<Point>);

impl Default for Trends {
    fn default() -> Self {
        Self { began: Instant::now(), all: Mutex::default() }
    }
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Sources, Self::Routes, Self::Outputs, Self::Sites];

    pub fn of(kind: StageKind) -> Self {
        match kind {
            StageKind::Source => Self::Sources,
            StageKind::Route => Self::Routes,
            _ => Self::Outputs,
        }
    }
}

fn count_and_lag(kind: StageKind, stage: &StageStatus) -> (u64, u64) {
    let own = &stage.activity;
    let count = match kind {
        StageKind::Reader => stage.cursor.unwrap_or_default().0.unsigned_abs(),
        _ => own.recorded + own.published.unwrap_or_default() + own.delivered + own.sent + own.received,
    };
    (count, stage.waiting.or(stage.lag.map(i64::unsigned_abs)).unwrap_or_default())
}

impl Of {
    fn measure(&self, status: &Status) -> (u64, u64) {
        match self {
            Self::Stage(kind, name) => {
                status.stage(*kind, name).map(|stage| count_and_lag(*kind, stage)).unwrap_or_default()
            }
            Self::All(Part::Sites) => {
                (0, status.clients.values().filter(|client| client.site).map(|client| client.behind).sum())
            }
            Self::All(part) => {
                let stages = status.all_stages().filter(|(kind, ..)| Part::of(*kind) == *part);
                // All routes wait for the same events, so their lags do not add up.
                let join = |lags: u64, lag| if *part == Part::Routes { lags.max(lag) } else { lags + lag };
                stages
                    .map(|(kind, _, stage)| count_and_lag(kind, stage))
                    .fold((0, 0), |all, own| (all.0 + own.0, join(all.1, own.1)))
            }
        }
    }
}

impl Trends {
    /// It never returns.
    pub async fn keep_noting(&self, router: &Handle) {
        for gap in std::iter::once(FIRST_GAP).chain(std::iter::repeat(USUAL_GAP)) {
            tokio::time::sleep(gap).await;
            router.status().await.iter().for_each(|status| self.note(status));
        }
    }

    fn point(&self, of: &Of, status: &Status) -> Point {
        let (count, lag) = of.measure(status);
        Point { at: self.began.elapsed().as_secs_f32(), lag: lag as f32, count }
    }

    pub fn note(&self, status: &Status) {
        let mut all = self.all.lock();
        let stages = status.all_stages().map(|(kind, name, _)| Of::Stage(kind, name.clone()));
        let noted = stages.chain(Part::ALL.map(Of::All)).map(|of| {
            let mut points = all.remove(&of).unwrap_or_default();
            add(&mut points, self.point(&of, status));
            (of, points)
        });
        *all = noted.collect();
    }

    pub fn of(&self, of: &Of, status: &Status) -> Trend {
        let (now, all) = (self.point(of, status), self.all.lock());
        let earlier =
            all.get(of).into_iter().flatten().filter(|point| now.at - point.at >= LEAST_GAP_SECONDS / 2.0);
        Trend(earlier.copied().chain([now]).collect())
    }
}

fn add(points: &mut VecDeque<Point>, now: Point) {
    if points.back().is_some_and(|last| now.at - last.at < LEAST_GAP_SECONDS) {
        return;
    }
    points.push_back(now);
    points.retain(|point| now.at - point.at <= SPAN_SECONDS);
    if let Some(place @ 1..) = points.len().checked_sub(CLOSE_POINTS)
        && points[place].at - points[place - 1].at < 0.9 * USUAL_GAP.as_secs_f32()
    {
        points.remove(place);
    }
}

impl Trend {
    pub fn seconds(&self) -> f64 {
        f64::from(self.0[self.0.len() - 1].at - self.0[0].at)
    }

    /// A count that has fallen has started again, and tells no rate.
    pub fn rates(&self) -> Vec<(f64, f64)> {
        let rate = |pair: &[Point]| {
            let passed = pair[1].count.checked_sub(pair[0].count)?;
            Some((pair[1].at.into(), passed as f64 / f64::from(pair[1].at - pair[0].at)))
        };
        self.0.windows(2).filter_map(rate).collect()
    }

    /// Gives the rate of the last few points, since that of one alone flickers where events are rare.
    pub fn rate(&self) -> Option<f64> {
        let now = self.0[self.0.len() - 1];
        let then = self.0.iter().rfind(|point| now.at - point.at >= RATE_SECONDS).unwrap_or(&self.0[0]);
        Self(vec![*then, now]).rates().pop().map(|(_, rate)| rate).filter(|rate| rate.is_finite())
    }

    pub fn lags(&self) -> Vec<(f64, f64)> {
        self.0.iter().map(|point| (point.at.into(), point.lag.into())).collect()
    }

    pub fn lag(&self) -> f64 {
        self.0[self.0.len() - 1].lag.into()
    }

    /// Compares the lag with that of about a minute ago. A few items come and go all the time, and mean nothing.
    pub fn direction(&self) -> Option<&'static str> {
        let now = self.0[self.0.len() - 1];
        let then =
            self.0.iter().rfind(|point| now.at - point.at >= USUAL_GAP.as_secs_f32()).unwrap_or(&self.0[0]);
        (now.lag >= 10.0 && self.0.len() > 1).then_some(match now.lag - then.lag {
            ..0.0 => "shrinking",
            0.0 => "steady",
            _ => "growing",
        })
    }
}

#[cfg(test)]
#[path = "../../tests/unit/trends.rs"]
mod tests;
