//! Takes the programs out of the READMEs. Only their addresses are changed, to ones that a test
//! chooses.

use std::path::Path;
use std::{env, fs};

const LISTEN: (&str, &str) = ("\"127.0.0.1:8080\"", "std::env::var(\"LISTEN\")?.as_str()");

fn main() {
    let readme = read("../../README.md");
    let parts = blocks(&readme);
    assert!(parts[0].lines().count() < 40, "the service has grown");
    let program = parts.concat();
    let provider = (
        "const PROVIDER: &str = \"http://127.0.0.1:9000/charges\";",
        "static PROVIDER: Address = Address;",
    );
    write("readme.rs", &program, &[LISTEN, provider]);

    let test = blocks(&read("../../docs/testing.md")).concat();
    assert!(
        (1..=20).contains(&test.lines().count()),
        "the crash test has grown"
    );
    write("crash-test.rs", &(program + &test), &[]);

    // The first release's effect did nothing, so it is given a call to make.
    let effect = (
        "Ok(Outcome::applied(format!(\"paid {} over {bank}\", price.current())))",
        "pay(format!(\"{} {bank}\", price.current())).await",
    );
    write("released.rs", &read("release-0.1.txt"), &[LISTEN, effect]);
}

/// The blocks that are no whole programs, and so no doctests.
fn blocks(page: &str) -> Vec<&str> {
    let starts = page.split("```rs\n").skip(1);
    starts.filter_map(|rest| rest.split("```").next()).collect()
}

fn read(path: &str) -> String {
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).expect(path).replace("\r\n", "\n")
}

fn write(name: &str, program: &str, changes: &[(&str, &str)]) {
    let program = changes
        .iter()
        .fold(program.to_owned(), |program, (old, new)| {
            assert_eq!(
                program.matches(old).count(),
                1,
                "{name} must have {old} once"
            );
            program.replace(old, new)
        });
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join(name), program).expect(name);
}
