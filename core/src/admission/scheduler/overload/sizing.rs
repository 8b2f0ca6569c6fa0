//! Learns from each job that ends, and has the pool follow its controller.

use crate::admission::Ending;
use crate::admission::controller::{Controller, Sample};
use crate::admission::scheduler::{LaneOf, Mode, Rules, Scheduler};
use crate::storage::{Slot, Storage};
use crate::time::Instant;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    pub(super) fn note_length(
        &mut self,
        lane: LaneOf<P>,
        tenant: Slot,
        since: Instant,
        ending: Ending,
    ) {
        let (overload, permits) = (&mut *self.overload, self.policy.limits().permits);
        let habits = &mut self.lanes[lane].habits[tenant];
        if ending == Ending::Completed {
            overload.lengths.add(since, overload.now);
            habits.lengths.add(since, overload.now);
        }
        if ending == Ending::Unmeasured {
            return;
        }
        let held = ((overload.now - since).as_nanos() as f64).max(1.0);
        overload.jobs = overload.jobs.saturating_add(1);
        let fewest = overload
            .controller
            .as_ref()
            .map_or(32, Controller::jobs_to_average);
        let span = (overload.jobs as usize).min(permits.saturating_mul(4).max(fewest));
        overload.mean_job += (held - overload.mean_job) / span as f64;
        habits.job_size += ((held / overload.mean_job) as f32 - habits.job_size) / 32.0;
    }

    #[inline]
    pub(super) fn is_scaled(&self, lane: LaneOf<P>, tenant: Slot) -> bool {
        self.overload.remembers && self.lanes[lane].habits[tenant].contrast.is_scaled()
    }

    pub(super) fn adapt(&mut self, lane: LaneOf<P>, tenant: Slot, held: u64, ending: Ending) {
        let (in_flight, limits) = (self.in_flight + 1, *self.policy.limits());
        let (overload, own) = (&mut *self.overload, &mut self.lanes[lane]);
        let Some(controller) = &mut overload.controller else {
            return;
        };
        let (account, contrast) = (
            &own.accounts.table[tenant],
            &mut own.habits[tenant].contrast,
        );
        let (was_scaled, scaled) = (contrast.is_scaled(), contrast.scaled(held as f64));
        let name = 3 * tenant.index() + P::Mode::priority(lane) as usize;
        let job = (held as f64, controller.interpret(ending, scaled));
        let permit_time = core::mem::take(&mut overload.permit_time);
        match overload
            .peers
            .compare((name, contrast), job, controller.baseline(), overload.now)
        {
            Some(ending) => {
                let sample = Sample {
                    ending,
                    held: scaled,
                    in_flight,
                    permit_time: permit_time + if was_scaled { scaled } else { 0.0 },
                    full: in_flight + limits.reserve >= limits.permits,
                };
                controller.observe(sample, self.queue.len);
            }
            None => {
                controller.discard_window();
                if contrast.scaled(held as f64) < scaled / 4.0 {
                    controller.search_again(in_flight);
                }
                overload.scaled_in_flight +=
                    account.held as usize * usize::from(contrast.is_scaled());
                overload.scaled_in_flight -= account.held as usize * usize::from(was_scaled);
            }
        }

        // A cut is taken from those who hold the most as their jobs end. If it took whatever came
        // back, a tenant with short jobs would get nothing until the long ones had ended.
        let holds_its_share = u64::from(account.held + 1) * u64::from(own.round.weight_in_all())
            >= u64::from(account.weight()) * in_flight as u64;
        let in_use = limits.permits.min(in_flight - usize::from(holds_its_share));
        let size = controller
            .limit()
            .max(if controller.is_failing() { 0 } else { in_use });
        if size != limits.permits {
            self.policy.resize(size);
            for &lane in P::Mode::LANES {
                self.lanes[lane].round.resized();
            }
        }
        self.note_pressure(0.0, 1.0);
    }
}
