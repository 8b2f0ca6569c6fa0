//! Effects a second, beside the same work in SQL written by hand. Rounds of each kind take turns,
//! and the medians are printed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tidegate_core::BoxError;
use tidegate_core::fencing::Token;
use tidegate_core::journal::{Action, Journal, Outcome, Owner};
use tidegate_core::runtime::{Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::Database;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, Statement};

use crate::server::Server;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);
const TASKS: usize = 64;
/// How many transactions are open at once, where each effect is one.
const TRANSACTIONS: usize = 8;

const TABLES: &str = "
    CREATE TABLE keys (key bytea PRIMARY KEY, digest bytea NOT NULL, state text NOT NULL, receipt bytea);
    CREATE TABLE ledger (id text)";
const CHARGE: &str = "INSERT INTO ledger VALUES ($1)";

static NEXT: AtomicU64 = AtomicU64::new(0);

/// A connection, with its statements prepared.
struct ByHand {
    client: Client,
    fence: Statement,
    claim: Statement,
    charge: Statement,
    settle: Statement,
}

pub(crate) fn run(server: &Server) -> Result<(), BoxError> {
    server.sql(TABLES);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut fleet = Vec::new();
    for _ in 0..3 {
        let database = Database::new(&server.url())?;
        let member = block_on(Journal::open_blocking(database.store())?.join("bench"))?;
        fleet.push((database, member));
    }
    let connections = (0..TASKS).map(|_| {
        runtime
            .block_on(ByHand::connect(server.url()))
            .map(Arc::new)
    });
    let connections: Vec<_> = connections.collect::<Result<_, _>>()?;
    let members = |count: usize, tasks: usize| {
        rate(&runtime, tasks, |task, name| {
            dispatch(fleet[task % count].1.clone(), name)
        })
    };
    let kinds: [(&str, &dyn Fn() -> f64); 7] = [
        ("Two plain commits by hand, 64 connections", &|| {
            rate(&runtime, TASKS, |task, name| {
                connections[task].clone().two_commits(name)
            })
        }),
        ("One member, 64 tasks", &|| members(1, TASKS)),
        ("Three members, 64 tasks in all", &|| members(3, TASKS)),
        ("One member, one task", &|| members(1, 1)),
        ("One transaction by hand, 8 connections", &|| {
            rate(&runtime, TRANSACTIONS, |task, name| {
                connections[task].clone().one_transaction(name, None)
            })
        }),
        ("An effect in the same database, 8 tasks", &|| {
            rate(&runtime, TRANSACTIONS, |_, name| {
                dispatch_here(fleet[0].clone(), name)
            })
        }),
        ("One transaction by hand, behind the fence", &|| {
            let token = Some(fleet[0].1.token());
            rate(&runtime, TRANSACTIONS, |task, name| {
                connections[task].clone().one_transaction(name, token)
            })
        }),
    ];
    let rounds = [(); ROUNDS].map(|()| kinds.map(|(_, rate)| rate()));
    let median = |value: &dyn Fn(&[f64; 7]) -> f64| {
        let mut values = rounds.each_ref().map(value);
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    for (kind, (name, _)) in kinds.iter().enumerate() {
        println!("{:>8.0}  {name}", median(&|round| round[kind]));
    }
    for (ours, other, what) in [
        (2, 0, "three members / two plain commits (target 2)"),
        (2, 1, "three members / one member (target 0.8)"),
        (
            5,
            4,
            "an effect in the same database / by hand (target 0.8)",
        ),
        (
            5,
            6,
            "an effect in the same database / by hand, behind the fence",
        ),
    ] {
        println!(
            "{:>8.2}  {what}",
            median(&|round| round[ours] / round[other])
        );
    }
    Ok(())
}

/// Has each task make one effect after another, for a round.
fn rate<F>(runtime: &Runtime, tasks: usize, effect: impl Fn(usize, String) -> F) -> f64
where
    F: Future<Output = Result<(), BoxError>>,
{
    let (first, began, effect) = (NEXT.load(Relaxed), Instant::now(), &effect);
    let task = async |task| {
        while began.elapsed() < ROUND {
            let name = NEXT.fetch_add(1, Relaxed).to_string();
            effect(task, name).await.expect("making an effect");
        }
    };
    let executor = smol::LocalExecutor::new();
    for running in (0..tasks)
        .map(|n| executor.spawn(task(n)))
        .collect::<Vec<_>>()
    {
        runtime.block_on(executor.run(running));
    }
    (NEXT.load(Relaxed) - first) as f64 / began.elapsed().as_secs_f64()
}

async fn dispatch(member: Owner, name: String) -> Result<(), BoxError> {
    let (scope, action) = (Scope::root(Threads), Action::new(name, "12.50"));
    let done = member.dispatch(&scope, action, async |_| Ok(Outcome::applied("paid")));
    Ok(done.await?.applied().map(drop)?)
}

async fn dispatch_here(
    (database, member): (Database, Owner),
    name: String,
) -> Result<(), BoxError> {
    let (scope, action) = (Scope::root(Threads), Action::new(&name, "12.50"));
    let done = database.dispatch(&member, &scope, action, async |transaction| {
        transaction.execute(CHARGE, &[&name]).await?;
        Ok(Outcome::applied("paid"))
    });
    Ok(done.await?.applied().map(drop)?)
}

impl ByHand {
    async fn connect(url: String) -> Result<Self, BoxError> {
        let (client, socket) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(socket);
        let claim = "INSERT INTO keys VALUES ($1, $2, 'prepared') ON CONFLICT DO NOTHING";
        let settle = "UPDATE keys SET state = 'applied', receipt = $2 WHERE key = $1";
        Ok(Self {
            fence: client
                .prepare("SELECT tidegate.fence('default', $1, $2)")
                .await?,
            claim: client.prepare(claim).await?,
            charge: client.prepare(CHARGE).await?,
            settle: client.prepare(settle).await?,
            client,
        })
    }

    async fn two_commits(self: Arc<Self>, name: String) -> Result<(), BoxError> {
        self.around(&name, async { Ok(0) }).await
    }

    async fn one_transaction(
        self: Arc<Self>,
        name: String,
        fenced: Option<Token>,
    ) -> Result<(), BoxError> {
        self.client.batch_execute("BEGIN").await?;
        if let Some(token) = fenced {
            let (environment, epoch) =
                (token.environment().to_string(), token.epoch().get() as i64);
            self.client
                .execute(&self.fence, &[&environment, &epoch])
                .await?;
        }
        self.around(&name, self.client.execute(&self.charge, &[&name]))
            .await?;
        Ok(self.client.batch_execute("COMMIT").await?)
    }

    /// Claims the key, runs the effect, and stores its receipt.
    async fn around(
        &self,
        name: &str,
        effect: impl Future<Output = Result<u64, tokio_postgres::Error>>,
    ) -> Result<(), BoxError> {
        let [key, digest] = [name, "12.50"].map(|text| tidegate_core::Digest::of(text.as_bytes()));
        let (key, digest) = (&key.as_bytes()[..], &digest.as_bytes()[..]);
        assert_eq!(self.client.execute(&self.claim, &[&key, &digest]).await?, 1);
        effect.await?;
        self.client
            .execute(&self.settle, &[&key, &&b"paid"[..]])
            .await?;
        Ok(())
    }
}
