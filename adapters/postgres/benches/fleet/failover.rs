//! How long a dead or frozen member's attempt stays unsettled, beside a survivor that reconciles
//! with the default settings.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use tidegate_core::BoxError;
use tidegate_core::journal::{Action, Finding, Journal, Lands, Owner, Reconciler};
use tidegate_core::runtime::{Runtime, Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::Database;

use crate::server::{Server, eventually, signal};

const LEASE: Duration = Duration::from_secs(3);
const FLIGHT: Duration = Duration::from_secs(6);
const TRIES: u32 = 4;

pub(crate) fn run(server: &Server) -> Result<(), BoxError> {
    let (survivor, scope) = (join(&server.url())?.1, Scope::root(Threads));
    let (reconciler, running) = (Reconciler::new(&survivor), scope.clone());
    let _task = Threads.spawn(async move {
        reconciler
            .run(&running, async |_| Ok(Finding::NotFound))
            .await
    });
    println!(
        "The longest of {TRIES} times from the fault, with a lease of {LEASE:?} and a flight limit of {FLIGHT:?}:"
    );
    for (fault, effect) in [("KILL", "fenced"), ("STOP", "fenced"), ("KILL", "unfenced")] {
        let mut longest = Duration::ZERO;
        for attempt in 0..TRIES {
            let name = format!("{effect} {fault} {attempt}");
            // So that the fault falls at different points of a round and of a renewal.
            thread::sleep(Duration::from_millis(270) * attempt);
            let mut victim = Command::new(env::current_exe()?);
            victim
                .args(["victim", &server.url(), &name])
                .stdout(Stdio::piped());
            let mut victim = victim.spawn()?;
            BufReader::new(victim.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;
            signal(fault, victim.id());
            let began = Instant::now();
            eventually("it is settled", || {
                let found = block_on(survivor.look_up(&scope, &name)).ok().flatten();
                found.is_some_and(|found| found.stage().is_settled())
            });
            longest = longest.max(began.elapsed());
            victim.kill().and(victim.wait())?;
        }
        println!("{longest:>8.2?}  {effect}, SIG{fault}");
    }
    scope.cancel();
    Ok(())
}

/// Says when its effect has begun, and stays in it. A fenced one stays in its transaction.
pub(crate) fn victim(url: &str, name: &str) -> Result<(), BoxError> {
    let ((database, member), is_fenced) = (join(url)?, name.starts_with("fenced"));
    let lands = if is_fenced {
        Lands::behind_fence()
    } else {
        Lands::within(FLIGHT)
    };
    let action = Action::new(name, "").lands(lands);
    let never = member.dispatch_blocking(&Scope::root(Threads), action, |handoff| {
        let _open = is_fenced
            .then(|| block_on(database.begin(handoff.token())))
            .transpose()?;
        println!("begun");
        loop {
            thread::park();
        }
    });
    Ok(never.map(drop)?)
}

fn join(url: &str) -> Result<(Database, Owner), BoxError> {
    let database = Database::builder(url)
        .lease_timeout(LEASE)
        .idle_timeout(60 * LEASE)
        .build()?;
    let member = block_on(Journal::open_blocking(database.store())?.join("bench"))?;
    Ok((database, member))
}
