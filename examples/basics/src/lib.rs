//! The programs are in `src/bin`. This library only has the README and the manual compiled as
//! doctests.

#![cfg(doctest)]

macro_rules! compile {
    ($($page:ident: $path:literal,)+) => {
        $(#[doc = include_str!(concat!("../../../", $path))] mod $page {})+
    };
}

compile! {
    readme: "README.md",
    http: "docs/http.md",
    lifecycle: "docs/lifecycle.md",
    migrating: "docs/migrating.md",
    runtimes: "docs/runtimes.md",
    stable_reads: "docs/stable-reads.md",
    supervisor: "docs/supervisor.md",
}
