//! A throwaway PgBouncer in transaction mode, in front of a test's server.

#![allow(dead_code, reason = "no one test binary uses all of it")]

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};

use crate::server::{Server, eventually, spare_port};

pub(crate) struct Pooler {
    port: u16,
    process: Child,
}

impl Pooler {
    /// Its clients take turns on this many of the server's sessions.
    pub(crate) fn start(server: &Server, sessions: usize) -> Self {
        let users = server.write("users.txt", "\"postgres\" \"\"\n");
        // Debian keeps it outside an ordinary user's path.
        let debian = Path::new("/usr/sbin/pgbouncer");
        let program = Some(debian).filter(|it| it.exists());
        for _ in 0..20 {
            let port = spare_port();
            if TcpListener::bind(("127.0.0.1", port)).is_err() {
                continue;
            }
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\n\
                 listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = trust\nauth_file = {}\npool_mode = transaction\n\
                 default_pool_size = {sessions}\nmax_client_conn = 500\nserver_login_retry = 0.2\n",
                server.port(),
                users.display()
            );
            let mut command = server.command_at(program.unwrap_or("pgbouncer".as_ref()));
            command.arg(server.write("pgbouncer.ini", &settings));
            let process = command.stderr(Stdio::null()).spawn();
            let mut pooler = Self {
                port,
                process: process.expect("running pgbouncer, which must be installed"),
            };
            let mut has_exited = false;
            eventually("the pooler listens", || {
                has_exited = pooler.process.try_wait().unwrap().is_some();
                has_exited || TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
            if !has_exited {
                return pooler;
            }
        }
        panic!("the pooler would not start");
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
    }
}
