//! The service in the README of release 0.1.

include!(concat!(env!("OUT_DIR"), "/released.rs"));

/// A slow charge with a long receipt.
async fn pay(what: String) -> Result<Outcome, BoxError> {
    let call = reqwest::Client::new().post(format!("{}/key", std::env::var("PROVIDER")?));
    let reply = call
        .body(format!("{what} ms=1000 len=20000"))
        .send()
        .await?;
    Ok(Outcome::applied(reply.bytes().await?))
}
