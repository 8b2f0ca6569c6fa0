//! The programs are in `src/bin`. This library only has the README and the manual compiled as
//! doctests.

macro_rules! compile {
    ($($page:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $page {}
        )+

        #[test]
        fn every_page_with_rust_in_it_is_compiled() {
            for page in std::fs::read_dir("../../docs").unwrap().map(Result::unwrap) {
                let path = format!("docs/{}", page.file_name().display());
                let text = std::fs::read_to_string(page.path()).unwrap();
                assert!(!text.contains("```rust") || [$($path),+].contains(&&*path), "{path}");
                assert!(!text.contains("```rust,ignore"), "{path}");
            }
        }
    };
}

compile! {
    readme: "README.md",
    admission: "docs/admission.md",
    firmware: "docs/firmware.md",
    http: "docs/http.md",
    http_admission: "docs/http-admission.md",
    operating: "docs/operating.md",
    overload: "docs/overload.md",
    idempotency: "docs/idempotency.md",
    journal: "docs/journal.md",
    journal_storage: "docs/journal-storage.md",
    lifecycle: "docs/lifecycle.md",
    migrating: "docs/migrating.md",
    postgres: "docs/postgres.md",
    postgres_connecting: "docs/postgres-connecting.md",
    readiness: "docs/readiness.md",
    runtimes: "docs/runtimes.md",
    scopes: "docs/scopes.md",
    stable_reads: "docs/stable-reads.md",
    streams: "docs/streams.md",
    supervisor: "docs/supervisor.md",
}
