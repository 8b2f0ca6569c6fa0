use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::Duration;

use gateway::{Gateway, until};
use serde_json::{Value, json};

use crate::{Checked, on_each_runtime};

fn version(gateway: &Gateway, at_least: u64) -> Checked<Value> {
    let config = || Ok::<_, std::io::Error>(gateway.call("GET /config")?.json());
    until("the config is loaded", || {
        Ok(config()?["version"].as_u64() >= Some(at_least))
    })?;
    Ok(config()?)
}

#[test]
fn a_reload_changes_the_policy_and_the_plan_of_the_running_process() {
    on_each_runtime(
        "permits = 1\n[shutdown]\ndrain_grace_ms = 600000\ndeadline_ms = 600000",
        |setup| {
            let gateway = setup.start()?;
            let _held = (0..3)
                .map(|_| gateway.send_as("acme", "GET /work?ms=600000"))
                .collect::<Result<Vec<_>, _>>()?;
            gateway.until_load(1, 2)?;
            fs::write(
                setup.config(),
                "permits = 8\n[weights]\nacme = 3\n[shutdown]\ndrain_grace_ms = 0\ndeadline_ms = 1",
            )?;
            assert_eq!(
                version(&gateway, 2)?,
                json!({ "version": 2, "greeting": "hello", "weights": { "acme": 3 } })
            );
            gateway.until_load(3, 0)?;
            assert_eq!(gateway.terminate()?.report["abandoned"], 3);
            Ok(())
        },
    );
}

#[test]
fn a_broken_config_is_rejected_with_its_line_and_the_next_good_one_loads() {
    on_each_runtime("greeting = 'first'", |setup| {
        let gateway = setup.start()?;
        fs::write(setup.config(), "greeting = 'broken'\n\npermits = 0\n")?;
        gateway.until_logged("permits is 0")?;
        assert!(gateway.log().contains("line 3"), "{}", gateway.log());
        until("it shows as rejected", || {
            Ok(gateway.call("GET /config/state")?.json()["state"] == "rejected")
        })?;
        assert_eq!(version(&gateway, 1)?["greeting"], "first");
        fs::write(setup.config(), "greeting = 'second'")?;
        assert_eq!(
            version(&gateway, 2)?,
            json!({ "version": 2, "greeting": "second", "weights": {} })
        );
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_writer_that_pauses_with_the_file_open_is_not_read_half_way() {
    on_each_runtime("greeting = 'first'", |setup| {
        let gateway = setup.start()?;
        let mut file = File::create(setup.config())?;
        file.write_all(b"greeting = 'second'\n")?;
        thread::sleep(Duration::from_millis(400));
        file.write_all(b"[weights]\nacme = 2\n")?;
        drop(file);
        assert_eq!(
            version(&gateway, 2)?,
            json!({ "version": 2, "greeting": "second", "weights": { "acme": 2 } })
        );
        Ok(())
    });
}

#[test]
fn with_an_end_marker_a_file_cut_short_is_never_loaded() {
    on_each_runtime("", |setup| {
        fs::write(setup.config(), "greeting = 'first'\n# end\n")?;
        let gateway = setup.start_with(&["--end-marker", "# end"])?;
        fs::write(setup.config(), "greeting = 'half'\n")?;
        gateway.until_logged("# end")?;
        fs::write(setup.config(), "greeting = 'whole'\r\n# end \r\n\r\n")?;
        assert_eq!(
            version(&gateway, 2)?,
            json!({ "version": 2, "greeting": "whole", "weights": {} })
        );
        Ok(())
    });
}

#[test]
fn a_config_as_people_save_it_loads_like_a_clean_one() {
    on_each_runtime("", |setup| {
        fs::write(
            setup.config(),
            "\u{feff}# réglages\r\ngreeting = \"ça va\"\r\n\r\n[weights]\r\nacme = 3",
        )?;
        let expected = json!({ "version": 1, "greeting": "ça va", "weights": { "acme": 3 } });
        assert_eq!(version(&setup.start()?, 1)?, expected);
        Ok(())
    });
}
