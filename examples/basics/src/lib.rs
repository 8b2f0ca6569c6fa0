//! The programs are in `src/bin`. This library only has the README and the manual compiled as
//! doctests.

macro_rules! compile {
    ($($page:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $page {}
        )+

        /// The pages whose Rust is compiled.
        pub const COMPILED: &[&str] = &[$($path),+];
    };
}

compile! {
    readme: "README.md",
    admission: "docs/admission.md",
    firmware: "docs/firmware.md",
    http_admission: "docs/http-admission.md",
    http: "docs/http.md",
    idempotency: "docs/idempotency.md",
    journal_storage: "docs/journal-storage.md",
    journal: "docs/journal.md",
    lifecycle: "docs/lifecycle.md",
    migrating: "docs/migrating.md",
    operating: "docs/operating.md",
    overload: "docs/overload.md",
    postgres_connecting: "docs/postgres-connecting.md",
    postgres: "docs/postgres.md",
    readiness: "docs/readiness.md",
    runtimes: "docs/runtimes.md",
    scopes: "docs/scopes.md",
    stable_reads: "docs/stable-reads.md",
    streams: "docs/streams.md",
    supervisor: "docs/supervisor.md",
    internals_firmware: "docs/internals/firmware.md",
    internals_http: "docs/internals/http.md",
    internals_journal: "docs/internals/journal.md",
    internals_lifecycle: "docs/internals/lifecycle.md",
    internals_postgres: "docs/internals/postgres.md",
    internals_stable_reads: "docs/internals/stable-reads.md",
}
