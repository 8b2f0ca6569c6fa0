//! Other crates' limiters, with their own defaults, but free to go as high as any case needs.
//!
//! congestion-limiter 0.1.0's Gradient is left out: it panics when the latency falls.

use std::fmt;
use std::time::Duration;

use congestion_limiter::aggregation::Percentile;
use congestion_limiter::limiter::{DefaultLimiter, Limiter, Outcome, Token};
use congestion_limiter::limits::{self, LimitAlgorithm, Windowed};
use tidegate::admission::Ending;
use tidegate::time::Instant;
use tokio::runtime::{Builder, Runtime};
use tower_resilience_adaptive::{Aimd, ConcurrencyAlgorithm, Gradient2, Vegas};

const FIRST: usize = 10;
const MOST: usize = 5_000;

/// An algorithm of tower-resilience or of congestion-limiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Peer {
    TowerAimd,
    TowerVegas,
    TowerGradient,
    CongestionAimd,
    CongestionVegas,
}

impl Peer {
    /// Every one.
    pub const ALL: [Self; 5] = [
        Self::TowerAimd,
        Self::TowerVegas,
        Self::TowerGradient,
        Self::CongestionAimd,
        Self::CongestionVegas,
    ];
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TowerAimd => "tower-resilience AIMD",
            Self::TowerVegas => "tower-resilience Vegas",
            Self::TowerGradient => "tower-resilience Gradient2",
            Self::CongestionAimd => "congestion-limiter AIMD",
            Self::CongestionVegas => "congestion-limiter Vegas",
        })
    }
}

pub(super) struct PeerGate {
    inside: Inside,
    in_flight: usize,
    limit: usize,
}

enum Inside {
    Tower(Box<dyn ConcurrencyAlgorithm>),
    /// It reads tokio's clock, which is paused and has been moved on to `now`.
    Congestion {
        limiter: Box<dyn Limiter>,
        runtime: Runtime,
        now: Instant,
    },
}

pub(super) enum PeerPermit {
    Since(Instant),
    Token(Token),
}

impl PeerGate {
    pub(super) fn new(peer: Peer) -> Self {
        const VALID: &str = "the settings are in range";
        let inside = match peer {
            Peer::TowerAimd => Inside::Tower(Box::new(
                Aimd::builder().max_limit(MOST).build().expect(VALID),
            )),
            Peer::TowerVegas => Inside::Tower(Box::new(
                Vegas::builder().max_limit(MOST).build().expect(VALID),
            )),
            Peer::TowerGradient => Inside::Tower(Box::new(
                Gradient2::builder().max_limit(MOST).build().expect(VALID),
            )),
            Peer::CongestionAimd => congestion(|| limits::Aimd::new(FIRST, 1..=MOST)),
            Peer::CongestionVegas => congestion(|| {
                Windowed::new(limits::Vegas::new(FIRST, 1..=MOST), Percentile::default())
            }),
        };
        let limit = match &inside {
            Inside::Tower(algorithm) => algorithm.limit(),
            Inside::Congestion { .. } => FIRST,
        };
        Self {
            inside,
            in_flight: 0,
            limit,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn try_acquire(&mut self, at: Instant) -> Option<PeerPermit> {
        if self.in_flight >= self.limit {
            return None;
        }
        let permit = match &mut self.inside {
            Inside::Tower(_) => PeerPermit::Since(at),
            Inside::Congestion {
                limiter,
                runtime,
                now,
            } => PeerPermit::Token(runtime.block_on(async {
                tokio::time::advance(catch_up(now, at)).await;
                limiter.try_acquire().await
            })?),
        };
        self.in_flight += 1;
        Some(permit)
    }

    pub(super) fn release(&mut self, permit: PeerPermit, ending: Ending, at: Instant) {
        let succeeded = ending == Ending::Completed;
        self.limit = match (&mut self.inside, permit) {
            (Inside::Tower(algorithm), PeerPermit::Since(since)) => {
                match succeeded {
                    true => algorithm.record_success_with_load(at - since, self.in_flight),
                    false => algorithm.record_failure(),
                }
                algorithm.limit()
            }
            (
                Inside::Congestion {
                    limiter,
                    runtime,
                    now,
                },
                PeerPermit::Token(token),
            ) => {
                let outcome = if succeeded {
                    Outcome::Success
                } else {
                    Outcome::Overload
                };
                runtime.block_on(async {
                    tokio::time::advance(catch_up(now, at)).await;
                    limiter.release(token, Some(outcome)).await
                })
            }
            _ => unreachable!("a permit goes back to the limiter that gave it"),
        };
        self.in_flight -= 1;
    }
}

fn congestion<A>(algorithm: impl FnOnce() -> A) -> Inside
where
    A: LimitAlgorithm + Sync + fmt::Debug + 'static,
{
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    let runtime = runtime.expect("a runtime with no I/O needs nothing of the system");
    let limiter = runtime.block_on(async { Box::new(DefaultLimiter::new(algorithm())) });
    Inside::Congestion {
        limiter,
        runtime,
        now: Instant::ZERO,
    }
}

fn catch_up(now: &mut Instant, to: Instant) -> Duration {
    to - std::mem::replace(now, to)
}
