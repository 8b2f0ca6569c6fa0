//! A payment provider that charges for every request, and counts.

mod wire;

use std::collections::{HashMap, HashSet};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use self::wire::{Connection, Request};

/// A provider on a free loopback port. Any thread can switch or read it through a reference.
/// Dropping it closes the port.
pub struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
}

/// What the provider does with a request. A look-up charges nothing, so for one `Decline` is the
/// same as `Answer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduct {
    /// Charges, and answers 200.
    Answer,
    /// Declines for good, with 402.
    Decline,
    /// Does nothing, and answers with this status.
    Fail(u16),
    /// Does nothing, and says nothing until the client leaves.
    Silence,
    /// Charges, and closes the connection with no answer.
    LoseReply,
    /// Charges, and closes the connection one byte short of the answer's end.
    CutReply,
}

/// A charge that was made or declined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The key in the request's path.
    pub key: String,
    /// The request's body.
    pub body: Vec<u8>,
    /// 200 or 402.
    pub status: u16,
    /// Differs for every charge.
    pub receipt: Vec<u8>,
}

type Script = Arc<dyn Fn(&[u8]) -> (Conduct, Duration) + Send + Sync>;

struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

struct State {
    script: Script,
    look_ups: Conduct,
    /// When each worker of `GET /work` is next free, and how long a job takes.
    workers: (Vec<Instant>, Duration),
    receipt_len: usize,
    is_held: bool,
    is_closed: bool,
    received: usize,
    looked_up: usize,
    charges: Vec<Charge>,
    /// Places in `charges`.
    by_key: HashMap<String, Vec<usize>>,
}

impl Provider {
    /// Starts one that answers every request at once.
    pub fn start() -> io::Result<Self> {
        let listener = wire::listen()?;
        let state = State {
            script: Arc::new(|_| (Conduct::Answer, Duration::ZERO)),
            look_ups: Conduct::Answer,
            workers: Default::default(),
            receipt_len: 0,
            is_held: false,
            is_closed: false,
            received: 0,
            looked_up: 0,
            charges: Vec::new(),
            by_key: HashMap::new(),
        };
        let (state, released) = (Mutex::new(state), Condvar::new());
        let (address, shared) = (listener.local_addr()?, Arc::new(Shared { state, released }));
        let accepting = shared.clone();
        thread::Builder::new().spawn(move || accepting.accept(&listener))?;
        Ok(Self { address, shared })
    }

    /// What to pass to `--provider`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Treats every later charge like this, with no delay.
    pub fn set_conduct(&self, conduct: Conduct) {
        self.set_script(move |_| (conduct, Duration::ZERO));
    }

    /// Chooses, from the body of each later charge, what to do and how long to wait first. A charge
    /// is made even if its client leaves during that wait.
    pub fn set_script(
        &self,
        script: impl Fn(&[u8]) -> (Conduct, Duration) + Send + Sync + 'static,
    ) {
        self.shared.lock().script = Arc::new(script);
    }

    /// Treats every later look-up, and `GET /work`, like this.
    pub fn set_look_ups(&self, conduct: Conduct) {
        self.shared.lock().look_ups = conduct;
    }

    /// Makes `GET /work` take `job`, with `workers` running at once and the rest in a queue.
    pub fn set_capacity(&self, workers: usize, job: Duration) {
        self.shared.lock().workers = (vec![Instant::now(); workers], job);
    }

    /// Pads later receipts to `len` bytes.
    pub fn set_receipt_len(&self, len: usize) {
        self.shared.lock().receipt_len = len;
    }

    /// While it is held, charges are received and do not complete.
    pub fn set_held(&self, is_held: bool) {
        self.shared.lock().is_held = is_held;
        self.shared.released.notify_all();
    }

    /// How many requests to charge have arrived, whatever came of them.
    pub fn received(&self) -> usize {
        self.shared.lock().received
    }

    /// How many look-ups have arrived.
    pub fn looked_up(&self) -> usize {
        self.shared.lock().looked_up
    }

    /// How often `key` has been charged or declined.
    pub fn count(&self, key: &str) -> usize {
        self.shared.lock().by_key.get(key).map_or(0, Vec::len)
    }

    /// A copy of every charge, in order.
    pub fn charges(&self) -> Vec<Charge> {
        self.shared.lock().charges.clone()
    }

    /// The charges whose key or body an earlier one had. If each order has a body of its own, this
    /// also finds one that was charged again under another key.
    pub fn repeats(&self) -> Vec<Charge> {
        let state = self.shared.lock();
        let mut bodies = HashSet::new();
        let charges = state.charges.iter().enumerate();
        charges
            .filter(|(place, it)| !bodies.insert(&it.body) || state.by_key[&it.key][0] != *place)
            .map(|(_, charge)| charge.clone())
            .collect()
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.set_held(false);
        let _only_to_wake_the_listener = TcpStream::connect(self.address);
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Provider").field(&self.address).finish()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for socket in listener.incoming().flatten() {
            if self.lock().is_closed {
                return;
            }
            let shared = self.clone();
            let thread = thread::Builder::new().stack_size(256 << 10);
            let _the_client_sees_it_close = thread.spawn(move || shared.serve(socket));
        }
    }

    /// A request that does not arrive whole does nothing.
    fn serve(&self, socket: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(socket)?;
        let Request { method, path, body } = connection.request()?;
        let (conduct, found) = match (method.as_str(), path.strip_prefix("/charges/")) {
            ("POST", Some(key)) => self.charge(key, body),
            ("GET", Some(key)) => self.look_up(key),
            ("GET", None) if path == "/work" => (self.work(), Some((200, b"done".into()))),
            _ => (Conduct::Fail(400), None),
        };
        let (status, receipt) = found.unwrap_or((404, b"no such charge".into()));
        match conduct {
            Conduct::Answer | Conduct::Decline => connection.answer(status, &receipt, 0),
            Conduct::Fail(status) => connection.answer(status, b"it failed", 0),
            Conduct::Silence => connection.until_closed(),
            Conduct::LoseReply => Ok(()),
            Conduct::CutReply => connection.answer(status, &receipt, 1),
        }
    }

    fn work(&self) -> Conduct {
        let (mut state, now) = (self.lock(), Instant::now());
        let (conduct, (workers, job)) = (state.look_ups, &mut state.workers);
        let end = workers.iter_mut().min().map_or(now, |free| {
            *free = now.max(*free) + *job;
            *free
        });
        drop(state);
        thread::sleep(end - now);
        conduct
    }

    fn charge(&self, key: &str, body: Vec<u8>) -> (Conduct, Option<(u16, Vec<u8>)>) {
        let script = {
            let mut state = self.lock();
            state.received += 1;
            state.script.clone()
        };
        let (conduct, delay) = script(&body);
        thread::sleep(delay);
        let status = match conduct {
            Conduct::Fail(_) | Conduct::Silence => return (conduct, None),
            Conduct::Decline => 402,
            Conduct::Answer | Conduct::LoseReply | Conduct::CutReply => 200,
        };
        let released = self.released.wait_while(self.lock(), |state| state.is_held);
        let mut state = released.unwrap_or_else(PoisonError::into_inner);
        let place = state.charges.len();
        let mut receipt = format!("receipt {}", place + 1).into_bytes();
        receipt.resize(receipt.len().max(state.receipt_len), b'.');
        state.by_key.entry(key.into()).or_default().push(place);
        state.charges.push(Charge {
            key: key.into(),
            body,
            status,
            receipt: receipt.clone(),
        });
        (conduct, Some((status, receipt)))
    }

    fn look_up(&self, key: &str) -> (Conduct, Option<(u16, Vec<u8>)>) {
        let mut state = self.lock();
        state.looked_up += 1;
        let first = state
            .by_key
            .get(key)
            .map(|places| &state.charges[places[0]]);
        (
            state.look_ups,
            first.map(|it| (it.status, it.receipt.clone())),
        )
    }
}
