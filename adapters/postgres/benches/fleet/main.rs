//! `cargo bench -p tidegate-postgres -- [rates] [failover] [scale]`, against a server that it
//! starts on loopback. With no name it runs all three.

#[cfg(unix)]
mod failover;
#[cfg(unix)]
mod rates;
#[cfg(unix)]
mod scale;
#[cfg(unix)]
#[path = "../../tests/support/server.rs"]
mod server;

#[cfg(not(unix))]
fn main() {
    eprintln!("this benchmark starts its server with Unix tools");
}

#[cfg(unix)]
fn main() -> Result<(), tidegate_core::BoxError> {
    type Part = fn(&server::Server) -> Result<(), tidegate_core::BoxError>;

    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["victim", url, name] => return failover::victim(url, name),
        ["starter", url] => return scale::starter(url),
        // `cargo test --all-targets` runs this too, where there may be no server.
        _ if !arguments.contains(&"--bench") => return Ok(()),
        _ => {}
    }
    let parts: [(_, Part); 3] = [
        ("rates", rates::run),
        ("failover", failover::run),
        ("scale", scale::run),
    ];
    for (name, run) in parts {
        if arguments.len() == 1 || arguments.contains(&name) {
            // The server's own defaults, in place of the tests' small sizes.
            let settings = "shared_buffers = 128MB\nmax_wal_size = 1GB\nmin_wal_size = 80MB";
            let server = server::Server::start_with(|server| {
                server.configure(settings);
                let reset = server
                    .command("pg_resetwal")
                    .args(["--wal-segsize=16", "db"])
                    .output();
                assert!(reset.is_ok_and(|reset| reset.status.success()));
            });
            println!(
                "\n{name}, on PostgreSQL {}",
                server.sql("SHOW server_version")
            );
            run(&server)?;
        }
    }
    Ok(())
}
