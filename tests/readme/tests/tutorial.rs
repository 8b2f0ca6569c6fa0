//! Follows the tutorial from an empty folder, as a new user would.
//!
//! `TIDEGATE` is the repository's URL, as the page says. If `TIDEGATE_PACKAGES` is set, it names a
//! folder with the unpacked crates in `crates` and a `patch.toml`, which are used instead.
#![cfg(target_os = "linux")]

#[path = "../../../adapters/postgres/tests/support/server.rs"]
mod server;

use std::path::PathBuf;
use std::process::{Child, Command};
use std::{env, fs};

use self::server::{Server, eventually, spare_port};

struct Reader {
    folder: PathBuf,
    database: String,
    /// The shell functions that have been typed.
    functions: String,
    shop: Option<Child>,
}

#[test]
#[ignore = "builds a package of its own, and needs curl and PostgreSQL; the `package` CI stage runs it"]
fn each_step_shows_what_the_page_says() {
    let (home, server) = (tempfile::tempdir().unwrap(), Server::start());
    let address = format!("127.0.0.1:{}", spare_port());
    let mut page = include_str!("../../../docs/tutorial.md").replace("127.0.0.1:8080", &address);
    if let Ok(packages) = env::var("TIDEGATE_PACKAGES") {
        let facade = format!("--path '{packages}'/crates/tidegate-[0-9]*");
        page = page.replace(r#"--git "$TIDEGATE""#, &facade);
        fs::create_dir(home.path().join(".cargo")).unwrap();
        fs::copy(
            format!("{packages}/patch.toml"),
            home.path().join(".cargo/config.toml"),
        )
        .unwrap();
    }
    let mut reader = Reader {
        folder: home.path().into(),
        database: server.url(),
        functions: String::new(),
        shop: None,
    };
    let parts: Vec<_> = page.split("```").collect();
    for [prose, block] in parts.as_chunks().0 {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => {
                let (succeeded, output) = reader.run(&format!("set -e\n{commands}"));
                assert!(succeeded, "{output}");
                reader.folder.push("shop");
            }
            ("rs", code) => {
                let file = prose.split('`').rfind(|it| it.starts_with("src/")).unwrap();
                fs::write(reader.folder.join(file), code).unwrap();
            }
            ("diff", change) => reader.edit(change),
            ("console", session) => reader.follow(session, &address),
            (kind, _) => panic!("a block of {kind}"),
        }
    }
}

impl Reader {
    fn command(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!("{}\n{line}", self.functions));
        shell
            .current_dir(&self.folder)
            .env("DATABASE_URL", &self.database);
        shell
    }

    fn run(&self, line: &str) -> (bool, String) {
        let output = self
            .command(&format!("exec 2>&1\n{line}"))
            .output()
            .unwrap();
        (
            output.status.success(),
            String::from_utf8_lossy(&output.stdout).into(),
        )
    }

    fn edit(&self, change: &str) {
        let side = |without: char| -> String {
            let lines = change.lines().filter(|line| !line.starts_with(without));
            lines
                .flat_map(|line| [line.get(1..).unwrap_or_default(), "\n"])
                .collect()
        };
        let path = self.folder.join("src/main.rs");
        let (code, old) = (fs::read_to_string(&path).unwrap(), side('+'));
        assert_eq!(code.matches(&old).count(), 1, "{old}");
        fs::write(path, code.replace(&old, &side('-'))).unwrap();
    }

    /// In what a command is said to print, `...` stands for anything.
    fn follow(&mut self, session: &str, address: &str) {
        for step in format!("\n{session}").split("\n$ ").skip(1) {
            let (line, expected) = step.split_once('\n').unwrap_or((step, ""));
            if line == "cargo run" {
                self.start(address);
            } else if line.contains("() {") {
                self.functions += line;
            } else {
                let (output, expected) = (self.run(line).1, expected.trim());
                let mut rest = Some(output.trim());
                for piece in expected.split("...") {
                    rest = rest.and_then(|rest| Some(rest.split_once(piece)?.1));
                }
                let is_as_said =
                    output.trim() == expected || expected.contains("...") && rest.is_some();
                assert!(is_as_said, "{line}\n{output}");
            }
        }
    }

    fn start(&mut self, address: &str) {
        self.stop();
        let (succeeded, output) = self.run("cargo build");
        assert!(succeeded && !output.contains("src/main.rs"), "{output}");
        self.shop = Some(self.command("exec cargo run --quiet").spawn().unwrap());
        let ready = format!("curl -sf {address}/readyz");
        eventually("the shop is ready", || self.run(&ready).0);
    }

    fn stop(&mut self) {
        if let Some(mut shop) = self.shop.take() {
            _ = shop.kill().and_then(|()| shop.wait());
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop();
    }
}
