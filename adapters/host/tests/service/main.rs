//! A service, from its boot to its report.

mod boot;
mod effects;
mod failures;
mod hooks;
#[cfg(unix)]
#[path = "../stable/log.rs"]
mod log;
#[cfg(unix)]
mod process;
mod rig;
mod shutdown;
#[cfg(target_os = "linux")]
mod signals;
mod status;
mod stopping;
#[cfg(unix)]
#[path = "../stable/support.rs"]
mod support;
#[cfg(target_os = "linux")]
mod systemd;
#[cfg(unix)]
mod telemetry;
mod triggers;
mod workers;

use tidegate_host::service::*;

use crate::rig::Rig;

#[test]
fn public_types_can_cross_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    fn moved<T: Send + Unpin + 'static>() {}
    fn sent(_: impl Future + Send) {}
    shared::<(
        Health,
        NotReady,
        Flush,
        FlushStage,
        ServerContext,
        StopSignal,
    )>();
    shared::<(Report, ShutdownOutcome, Trigger, Timings, AbandonedReport)>();
    shared::<(HookReport, HookOutcome)>();
    shared::<(Observer, Status)>();
    moved::<(Service, Serving, Hook)>();
    sent(Rig::new().1.journal("journal"));
    sent(Rig::new().1.run());
    sent(Rig::new().1.run_and_exit());
}
