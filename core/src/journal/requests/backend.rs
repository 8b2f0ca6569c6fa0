//! Each call of the seam, as a request in the queue.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::begin::{Begin, LookUp};
use super::claim::{ForgetAfter, GiveUp, Take};
use super::examine::{Examine, Survey};
use super::finish::FinishAll;
use crate::fencing::{ActionKey, Claim, EffectKey, Token};
use crate::journal::backend::{
    Backend, Begun, Correction, Examination, Finish, Intent, Now, Recorded, Reply, Unsettled, Wait,
};
use crate::journal::queue::Queue;
use crate::journal::values::{Ack, ActionStatus, Environment};

impl Backend for Queue {
    fn now(&self) -> Now {
        self.clock.now()
    }

    fn begin(&self, intent: Arc<Intent>, wait: Wait, reply: Reply<Begun>) {
        self.submit(Begin(intent), wait, reply);
    }

    fn finish(&self, finishes: Vec<Finish>, wait: Wait, reply: Reply<Vec<Recorded>>) {
        self.submit(FinishAll(finishes), wait, reply);
    }

    fn look_up(&self, action: ActionKey, wait: Wait, reply: Reply<Option<ActionStatus>>) {
        self.submit(LookUp(action), wait, reply);
    }

    fn unknowns(&self, owner: Option<Token>, wait: Wait, reply: Reply<Vec<Unsettled>>) {
        self.submit(Survey(owner), wait, reply);
    }

    fn examine(
        &self,
        owner: Token,
        keys: Vec<EffectKey>,
        park_after: u8,
        wait: Wait,
        reply: Reply<Vec<Examination>>,
    ) {
        self.submit(
            Examine {
                owner,
                keys,
                park_after,
            },
            wait,
            reply,
        );
    }

    fn correct(&self, correction: Correction, wait: Wait, reply: Reply<Ack>) {
        self.submit(correction, wait, reply);
    }

    fn claim(
        &self,
        claim: Claim,
        environment: Environment,
        wait: Wait,
        reply: Reply<(Token, Environment)>,
    ) {
        let condition = self.condition.clone();
        self.submit(
            Take {
                claim,
                environment,
                condition,
            },
            wait,
            reply,
        );
    }

    fn release(&self, owner: Token, wait: Wait, reply: Reply<()>) {
        self.submit(GiveUp(owner), wait, reply);
    }

    fn forget_after(&self, owner: Token, age: Duration, reply: Reply<()>) {
        self.submit(ForgetAfter { owner, age }, Wait::Async, reply);
    }

    fn on_retry(&self, retry: Box<dyn Fn() + Send + Sync>) {
        self.set_retry(retry.into());
    }

    fn close(&self, reply: Reply<()>) {
        self.begin_close(reply);
    }

    fn unlock(&self) {
        self.drop_store();
    }
}
