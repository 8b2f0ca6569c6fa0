//! SIGUSR2, with the journal in the database.

use gateway::{Succession, Traffic};

use crate::server::Server;
use crate::{RUNTIMES, setup};

#[test]
#[ignore = "needs PostgreSQL installed"]
fn upgrades_under_load_refuse_nothing_and_lose_nothing() {
    for (runtime, mode) in RUNTIMES.into_iter().zip([&[][..], &["--join"], &[]]) {
        let (server, setup) = (Server::start(), setup(runtime));
        let mut command = setup.command();
        command.args(["--postgres", &server.url()]).args(mode);
        let mut gateways = Succession::start(&setup, &mut command).unwrap();
        let traffic = Traffic::start(gateways.first.address);
        for _ in 0..5 {
            assert_eq!(gateways.upgrade().unwrap()["outcome"], "completed");
            traffic.until_charged(8).unwrap();
        }
        let tally = traffic.stop();
        assert_eq!(gateways.terminate().unwrap()["outcome"], "completed");
        let ledger = server.sql("SELECT id FROM ledger");
        tally
            .check(&setup, ledger.lines().map(String::from).collect())
            .unwrap();
    }
}
