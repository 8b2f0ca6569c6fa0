//! Dispatches a second on PostgreSQL, beside the file journal on the same disk:
//! `cargo bench -p tidegate-postgres`.
//!
//! It starts a server of its own on loopback. Rounds of the three kinds take turns, and the medians
//! are printed.

#[cfg(unix)]
#[path = "../tests/support/server.rs"]
mod server;

#[cfg(not(unix))]
fn main() {
    eprintln!("this benchmark starts its server with Unix tools");
}

#[cfg(unix)]
fn main() -> Result<(), tidegate_core::BoxError> {
    use std::cell::Cell;
    use std::time::{Duration, Instant};

    use tidegate_core::journal::{Action, Journal, Outcome, Owner};
    use tidegate_core::runtime::{Threads, block_on};
    use tidegate_core::scope::Scope;
    use tidegate_host::journal::FileStore;
    use tidegate_postgres::Database;

    const ROUNDS: usize = 5;
    const ROUND: Duration = Duration::from_secs(1);

    // `cargo test --all-targets` runs this too, where there may be no server.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let server = server::Server::start();
    server.sql("CREATE TABLE ledger (id text)");
    let database = Database::new(&server.url())?;
    let lease = block_on(database.take_over(&Journal::open_blocking(database.store())?, "bench"))?;
    let file = Journal::open_blocking(FileStore::new(server.path().join("journal")))?
        .claim_blocking("bench")?;

    let (scope, next) = (Scope::root(Threads), Cell::new(0_u64));
    let rate = |owner: &Owner, tasks: usize, insert: bool| {
        let (first, began) = (next.get(), Instant::now());
        let task = async || {
            while began.elapsed() < ROUND {
                let id = next.replace(next.get() + 1);
                let effect = async |_| {
                    if insert {
                        database
                            .execute(owner.token(), "INSERT INTO ledger VALUES ($1)", &[&id])
                            .await?;
                    }
                    Ok(Outcome::applied(""))
                };
                let dispatched = owner
                    .dispatch(&scope, Action::new(id.to_string(), ""), effect)
                    .await;
                assert!(dispatched.expect("dispatching").is_applied());
            }
        };
        let executor = smol::LocalExecutor::new();
        let running: Vec<_> = (0..tasks).map(|_| executor.spawn(task())).collect();
        running
            .into_iter()
            .for_each(|task| block_on(executor.run(task)));
        (next.get() - first) as f64 / began.elapsed().as_secs_f64()
    };

    println!("PostgreSQL {}", server.sql("SHOW server_version"));
    println!(
        "| Tasks | File | PostgreSQL | PostgreSQL / file | With a fenced insert |\n|---|---|---|---|---|"
    );
    for tasks in [1, 16, 64, 512] {
        let kinds = [
            (&file, false),
            (lease.owner(), false),
            (lease.owner(), true),
        ];
        let rounds = [(); ROUNDS].map(|()| kinds.map(|(owner, insert)| rate(owner, tasks, insert)));
        let [file, postgres, fenced] = [0, 1, 2].map(|kind| {
            let mut rates = rounds.map(|round| round[kind]);
            rates.sort_by(f64::total_cmp);
            rates[ROUNDS / 2]
        });
        println!(
            "| {tasks} | {file:.0} | {postgres:.0} | {:.2} | {fenced:.0} |",
            postgres / file
        );
    }
    Ok(())
}
