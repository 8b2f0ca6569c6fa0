//! Something outside the service, which records what lands on it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tidegate_core::__private::ambient;
use tidegate_core::fencing::Token;
use tidegate_core::runtime::Runtime;
use tidegate_core::time::Timer;

use crate::database::MemoryDatabase;
use crate::fault::{Fault, Place};
use crate::process::{LONGEST_DELAY, Process};
use crate::record::Landing;
use crate::timeline::{Kind, quoted};
use crate::world::World;

const AT_SENDING: &[Fault] = &[
    Fault::LostReply,
    Fault::LostRequest,
    Fault::LateLanding,
    Fault::LateReply,
    Fault::Outage,
    Fault::Refusal,
    Fault::Kill,
    Fault::KillInFlight,
    Fault::PowerLoss,
    Fault::Freeze,
    Fault::HangUp,
    Fault::Signal,
    Fault::TwoSignals,
];
const AT_REPLY: &[Fault] = &[Fault::Kill, Fault::PowerLoss, Fault::Freeze];
const AT_LOOK_UP: &[Fault] = &[
    Fault::LostReply,
    Fault::LateReply,
    Fault::Refusal,
    Fault::Kill,
];

/// How long before its limit a late thing happens.
const JUST: Duration = Duration::from_millis(1);

/// A payment provider, a mail server or a database, as a service under a
/// [`CrashTest`](crate::CrashTest) sees it. By default it carries out every write that reaches it.
///
/// The value only describes it. What has landed is kept for each run, under the resource's name, so
/// make it anywhere and clone it freely.
///
/// A call fails with [`ConnectionRefused`](io::ErrorKind::ConnectionRefused) if it was certainly
/// not sent. After [`TimedOut`](io::ErrorKind::TimedOut) or
/// [`ConnectionReset`](io::ErrorKind::ConnectionReset), it may have landed, or may yet.
#[derive(Clone)]
#[must_use]
pub struct Resource {
    pub(crate) name: Arc<str>,
    pub(crate) is_log: bool,
    latency: Duration,
    timeout: Duration,
    lands_within: Option<Duration>,
    deduplicates_for: Duration,
    is_in_database: bool,
    declines: fn(&[u8]) -> bool,
}

/// What a [`Resource`] has made of a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// It was carried out, with this receipt.
    Applied(String),
    /// It was declined for good, with this receipt.
    Declined(String),
    /// Its token was refused, and nothing was done.
    Fenced,
}

struct Write {
    key: String,
    body: Vec<u8>,
    token: Option<Token>,
    action: Option<String>,
    database: Option<MemoryDatabase>,
}

impl Resource {
    /// A resource where each effect must land once.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            is_log: false,
            latency: Duration::from_millis(100),
            timeout: Duration::from_secs(10),
            lands_within: None,
            deduplicates_for: Duration::ZERO,
            is_in_database: false,
            declines: |_| false,
        }
    }

    /// A resource for records, such as usage or an audit trail. Calls to it never fail. A record
    /// may land twice, and may be lost in a crash, but not in a shutdown.
    pub fn log(name: &str) -> Self {
        Self {
            is_log: true,
            ..Self::new(name)
        }
    }

    /// About how long a call takes when nothing is wrong. The default is 100 ms.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// How long a call waits for its reply, as your real client does. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long after it is sent a write can really land, whatever the service has declared. By
    /// default the service is taken at its word, or else it is a minute.
    pub fn lands_within(self, limit: Duration) -> Self {
        Self {
            lands_within: Some(limit),
            ..self
        }
    }

    /// Has it answer a key that landed less than `window` ago as before, and do nothing.
    pub fn deduplicates_for(self, window: Duration) -> Self {
        Self {
            deduplicates_for: window,
            ..self
        }
    }

    /// Puts it behind the fence of [the replicas' database](crate::Node::database), which also
    /// refuses a member that has lost its lease.
    pub fn in_database(self) -> Self {
        Self {
            is_in_database: true,
            ..self
        }
    }

    /// Has it decline each write for whose body `declines` holds.
    pub fn declines(self, declines: fn(&[u8]) -> bool) -> Self {
        Self { declines, ..self }
    }

    /// Sends a write, which passes no fence.
    pub async fn write(&self, key: impl fmt::Display, body: impl AsRef<[u8]>) -> io::Result<Reply> {
        self.send(key.to_string(), body.as_ref().into(), None).await
    }

    /// Sends a write that lands only if the fence has seen no later token, and raises it to
    /// `token`.
    pub async fn write_fenced(
        &self,
        token: Token,
        key: impl fmt::Display,
        body: impl AsRef<[u8]>,
    ) -> io::Result<Reply> {
        self.send(key.to_string(), body.as_ref().into(), Some(token))
            .await
    }

    /// Shuts out every earlier token. It fails if the fence has seen a later one.
    pub async fn raise_fence(&self, token: Token) -> io::Result<()> {
        let raise = |process: &Process| {
            let text = format!(
                "raises the fence of {} to epoch {}",
                self.name,
                token.epoch()
            );
            process.note(Kind::Process, text);
            self.passes(&process.world, token)
        };
        match self
            .ask(&format!("raising the fence of {}", self.name), raise)
            .await?
        {
            true => Ok(()),
            false => Err(io::Error::other("the fence is at a later epoch")),
        }
    }

    /// What has landed under `key`, if anything has yet.
    pub async fn look_up(&self, key: impl fmt::Display) -> io::Result<Option<Reply>> {
        let key = key.to_string();
        let look = |process: &Process| {
            let found = self.last_landing(&process.world, &key).map(Reply::of);
            let what = found.as_ref().map_or("not found".into(), Reply::to_string);
            let text = format!("looks up {key} at {}: {what}", self.name);
            process.note(Kind::Write(key.clone()), text);
            found
        };
        self.ask(&format!("at a look-up at {}", self.name), look)
            .await
    }

    /// The same, as HTTP. `GET` looks `key` up, and any other method writes. The status is 200 or,
    /// if it was declined, 402, with the receipt; or 404 if nothing has landed.
    #[cfg(feature = "http")]
    pub async fn http(
        &self,
        method: http::Method,
        key: impl fmt::Display,
        body: impl AsRef<[u8]>,
    ) -> io::Result<(http::StatusCode, bytes::Bytes)> {
        let reply = match method {
            http::Method::GET => self.look_up(key).await?,
            _ => Some(self.write(key, body).await?),
        };
        Ok(match reply {
            Some(Reply::Applied(receipt)) => (http::StatusCode::OK, receipt.into()),
            Some(Reply::Declined(receipt)) => (http::StatusCode::PAYMENT_REQUIRED, receipt.into()),
            Some(Reply::Fenced) | None => (http::StatusCode::NOT_FOUND, bytes::Bytes::new()),
        })
    }

    async fn send(&self, key: String, body: Vec<u8>, token: Option<Token>) -> io::Result<Reply> {
        let process = self.caller().await?;
        let (world, effect) = (process.world.clone(), process.effect());
        let (action, limit) = match effect {
            Some(effect) => (Some(effect.name), effect.lands_by),
            None => (None, process.earliest_limit()),
        };
        let cause = action.as_ref().map_or("outside any action".into(), |it| {
            format!("for action {it:?}")
        });
        let when = || format!("at the write of {} to {}", quoted(&body), self.name);
        let fault = process.point(Place::Effect, self.faults(AT_SENDING), when);
        if fault != Some(Fault::KillInFlight) {
            process.go_on().await;
        }
        if fault == Some(Fault::Refusal) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let text = format!(
            "sends {} to {} {cause}, with key {key}",
            quoted(&body),
            self.name
        );
        world.note(&process.name, Kind::Write(key.clone()), text);
        world.state().writes.push((key.clone(), body.clone()));

        let (began, declared) = (world.now(), limit.map(|limit| limit - world.now()));
        let latest = self
            .lands_within
            .or(declared)
            .unwrap_or(LONGEST_DELAY)
            .saturating_sub(JUST);
        if fault == Some(Fault::Outage) {
            let end = began + latest.max(declared.unwrap_or_default()) + 2 * LONGEST_DELAY;
            world.state().outages.insert(self.name.to_string(), end);
        }
        let journey = match fault {
            Some(Fault::LateLanding | Fault::KillInFlight) => latest,
            _ => world.about(self.latency / 2).min(latest),
        };
        let database = ambient::find().filter(|_| self.is_in_database);
        let write = Write {
            key: key.clone(),
            body,
            token,
            action,
            database,
        };
        let landing = (fault != Some(Fault::LostRequest)).then(|| {
            let (resource, outside) = (self.clone(), world.clone());
            world.state().in_flight += 1;
            world.runtime.spawn(async move {
                outside.sleep(journey).await;
                outside.state().in_flight -= 1;
                resource.land(&outside, write)
            })
        });
        process.go_on().await;

        let reply = async {
            let reply = match (fault, landing) {
                (Some(Fault::LateLanding), _) => return Err(io::ErrorKind::ConnectionReset.into()),
                (Some(Fault::LostReply | Fault::Outage), _) | (_, None) => pending().await,
                (_, Some(landing)) => landing.await.map_err(io::Error::other)?,
            };
            self.travel_back(&world, fault, world.now() - began).await;
            Ok(reply)
        };
        let reply = self.in_time(&process, reply).await;
        let text = reply
            .as_ref()
            .map_or_else(io::Error::to_string, Reply::to_string);
        process.note(
            Kind::Write(key),
            format!("hears from {}: {text}", self.name),
        );
        let when = || format!("just after the call to {}", self.name);
        process.point(Place::Effect, self.faults(AT_REPLY), when);
        process.go_on().await;
        reply
    }

    /// Makes a call that changes nothing if it is repeated.
    async fn ask<T>(&self, when: &str, answer: impl FnOnce(&Process) -> T) -> io::Result<T> {
        let process = self.caller().await?;
        process.state().looked_up_at = Some(process.world.now());
        let fault = process.point(Place::LookUp, self.faults(AT_LOOK_UP), || when.into());
        process.go_on().await;
        let reply = async {
            let journey = process.world.about(self.latency / 2);
            process.world.sleep(journey).await;
            if fault == Some(Fault::Refusal) {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            let answer = answer(&process);
            if fault == Some(Fault::LostReply) {
                pending::<()>().await;
            }
            self.travel_back(&process.world, fault, journey).await;
            Ok(answer)
        };
        let reply = self.in_time(&process, reply).await;
        process.state().looked_up_at = Some(process.world.now());
        reply
    }

    async fn caller(&self) -> io::Result<Process> {
        let why = || {
            format!(
                "{} was called from outside a crash test's service",
                self.name
            )
        };
        let process = Process::current().ok_or_else(|| io::Error::other(why()))?;
        process.go_on().await;
        let outage = process.world.state().outages.get(&*self.name).copied();
        match outage.is_some_and(|end| process.world.now() < end) {
            true => {
                process.world.sleep(JUST).await;
                Err(io::ErrorKind::ConnectionRefused.into())
            }
            false => Ok(process),
        }
    }

    fn faults(&self, faults: &'static [Fault]) -> &'static [Fault] {
        if self.is_log { &[] } else { faults }
    }

    async fn travel_back(&self, world: &World, fault: Option<Fault>, so_far: Duration) {
        let time = match fault {
            Some(Fault::LateReply) => self.timeout.saturating_sub(so_far + JUST),
            _ => world.about(self.latency / 2),
        };
        world.sleep(time).await;
    }

    async fn in_time<T>(
        &self,
        process: &Process,
        call: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let limit = if self.is_log {
            Duration::MAX
        } else {
            self.timeout
        };
        (process.timeout(limit, call).await).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
    }

    fn land(&self, world: &World, write: Write) -> Reply {
        let Write {
            key,
            body,
            token,
            action,
            database,
        } = write;
        let note = |text| world.note(&self.name, Kind::Write(key.clone()), text);
        let is_let_in = |token| {
            let is_member = database.as_ref().and_then(|it| it.is_member(token));
            is_member.unwrap_or_else(|| self.passes(world, token))
        };
        if let Some(token) = token.filter(|&token| !is_let_in(token)) {
            note(format!(
                "refuses {} from epoch {}",
                quoted(&body),
                token.epoch()
            ));
            return Reply::Fenced;
        }
        let at = world.elapsed();
        if let Some(known) = self
            .last_landing(world, &key)
            .filter(|it| at - it.at < self.deduplicates_for)
        {
            note(format!("knows key {key}, and does nothing"));
            return Reply::of(known);
        }
        let is_declined = (self.declines)(&body);
        let verb = if is_declined { "DECLINES" } else { "LANDS" };
        let text = format!("{verb} {}, with key {key}", quoted(&body));
        let kind = if self.is_log {
            Kind::Write
        } else {
            Kind::Landing
        };
        world.note(&self.name, kind(key.clone()), text);
        let landings = &mut world.state().landings;
        let landing = Landing {
            resource: self.name.to_string(),
            receipt: format!("{}-{}", self.name, landings.len() + 1),
            is_logged: self.is_log,
            key,
            body,
            is_declined,
            at,
            action,
        };
        landings.push(landing.clone());
        Reply::of(landing)
    }

    fn last_landing(&self, world: &World, key: &str) -> Option<Landing> {
        let is_it = |it: &&Landing| *it.resource == *self.name && it.key == key;
        world.state().landings.iter().rfind(is_it).cloned()
    }

    fn passes(&self, world: &World, token: Token) -> bool {
        let (fences, epoch) = (&mut world.state().fences, token.epoch().get());
        let fence = fences
            .entry((self.name.to_string(), token.environment().get()))
            .or_default();
        *fence = epoch.max(*fence);
        *fence == epoch
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resource").field(&self.name).finish()
    }
}

impl Reply {
    fn of(landing: Landing) -> Self {
        match landing.is_declined {
            true => Self::Declined(landing.receipt),
            false => Self::Applied(landing.receipt),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Applied(receipt) => write!(f, "applied, as {receipt}"),
            Self::Declined(receipt) => write!(f, "declined, as {receipt}"),
            Self::Fenced => f.write_str("fenced"),
        }
    }
}
